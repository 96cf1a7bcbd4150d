package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
)

// A Cause says in fixed words, which any client may see, why a server that is up gave no connection.
type Cause string

// The causes.
const (
	LoginRefused Cause = "the database refused the login"
	TLSFailed    Cause = "the database and the node do not agree on TLS"
	URLRefused   Cause = "the database cannot do what its URL asks"
)

// A Fault is a failure to connect that lies in the configuration, and not in a server that is down.
type Fault struct {
	Cause  Cause
	Remedy string
	err    error
}

func (f *Fault) Error() string { return fmt.Sprintf("%s: %v", f.Cause, f.err) }
func (f *Fault) Unwrap() error { return f.err }

// fault takes a remedy with a %s for the URL's setting.
func (l *login) fault(cause Cause, err error, remedy string) *Fault {
	return &Fault{Cause: cause, Remedy: fmt.Sprintf(remedy, l.path), err: err}
}

func (l *login) refused(err error) *Fault {
	return l.fault(LoginRefused, err, "correct the user and password of %s, or let that user log in to the database from this host; one that must use TLS needs an sslmode")
}

func (l *login) noSuchDatabase(err error) *Fault {
	return l.fault(URLRefused, err, "correct the database's name in %s")
}

func (l *login) badOption(err error) *Fault {
	return l.fault(URLRefused, err, "correct or remove that option in %s; a space is %%20, and on MySQL a text goes in 'quotes'")
}

func (l *login) lacksTLS(err error) *Fault {
	return l.fault(TLSFailed, err, "turn TLS on in the server, since %s or the tls setting beside it demands it")
}

func (l *login) wantsTLS(err error) *Fault {
	return l.fault(TLSFailed, err, "the server demands TLS: add sslmode=verify-full to %s, or a tls setting beside it")
}

// handshakeFault returns err as it is, unless it comes from TLS itself.
func (l *login) handshakeFault(err error) error {
	switch {
	case has[x509.HostnameError](err):
		return l.fault(TLSFailed, err, "use a host in %s that the certificate covers, or set tls.server_name beside it; if it covers no name, use sslmode=verify-ca")
	case has[*tls.CertificateVerificationError](err), has[x509.UnknownAuthorityError](err), has[x509.CertificateInvalidError](err):
		return l.fault(TLSFailed, err, "set tls.ca beside %s to the authority that signed the server's certificate")
	case mentions(err, "tls: "): // alerts have no exported type
		return l.fault(TLSFailed, err, "see that the server takes the TLS options of %s, and the client certificate in tls.cert if it wants one")
	}
	return err
}

func has[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// mentions is for the errors that libraries and poolers give no type or code.
func mentions(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(err.Error(), phrase) {
			return true
		}
	}
	return false
}
