package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"strings"

	"tiercache/conf"
)

// A tlsMode is how much is asked of TLS. Of two, the greater asks more.
type tlsMode int

const (
	tlsUnsaid tlsMode = iota
	tlsDisable
	tlsAllow
	tlsPrefer
	tlsRequire
	tlsVerifyCA
	tlsVerifyFull
)

// String is libpq's name for it.
func (m tlsMode) String() string {
	return [...]string{"", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"}[m]
}

var tlsModes = map[string]tlsMode{
	"disable": tlsDisable, "disabled": tlsDisable, "false": tlsDisable, "0": tlsDisable, "allow": tlsAllow,
	"prefer": tlsPrefer, "preferred": tlsPrefer,
	"require": tlsRequire, "required": tlsRequire, "skipverify": tlsRequire, "noverify": tlsRequire, "trust": tlsRequire,
	"verifyca": tlsVerifyCA, "verifyfull": tlsVerifyFull, "verifyidentity": tlsVerifyFull,
}

// tlsSwitches are the modes that options ask for by being true.
var tlsSwitches = map[string]tlsMode{
	"ssl": tlsRequire, "usessl": tlsRequire, "requiressl": tlsRequire, "tls": tlsVerifyFull,
	"verifyservercertificate": tlsVerifyCA, "sslverifycert": tlsVerifyCA,
	"sslverify": tlsVerifyFull, "sslverifyidentity": tlsVerifyFull, "sslverifyservercert": tlsVerifyFull, "sslcheckhostname": tlsVerifyFull,
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// tlsWishes is what a URL's options and the tls setting ask for, on either engine.
type tlsWishes struct {
	mode tlsMode
	conf.ClientTLS
	minVersion, maxVersion uint16
	// prisma says that the URL has an option that only Prisma knows, for which sslcert is the authority's.
	prisma bool
	// distrusts says that, with TLS, the certificate must be checked.
	distrusts bool
}

// take reports whether the option is one of TLS. Where options disagree, the strictest counts.
func (w *tlsWishes) take(o option) (taken bool, err error) {
	var mode tlsMode
	switch o.key() {
	case "sslmode", "ssl", "tls", "usessl":
		if o.value != "" {
			mode, err = o.tlsMode()
		}
	case "sslaccept":
		w.prisma = true
		mode, err = choose(o, "strict or accept_invalid_certs", map[string]tlsMode{"strict": tlsVerifyFull, "acceptinvalidcerts": tlsRequire})
	case "sslfactory":
		mode, err = choose(o, "org.postgresql.ssl.NonValidatingFactory or DefaultJavaSSLFactory", map[string]tlsMode{
			"org.postgresql.ssl.nonvalidatingfactory": tlsRequire, "org.postgresql.ssl.defaultjavasslfactory": tlsVerifyFull,
		})
	case "trustservercertificate":
		var trusts bool
		trusts, err = o.bool()
		w.distrusts = !trusts
	case "sslrootcert", "sslca", "serversslcert":
		w.CA = o.value
	case "sslcert":
		w.Cert = o.value
	case "sslkey":
		w.Key = o.value
	case "sslminprotocolversion":
		w.minVersion, err = o.tlsVersion()
	case "sslmaxprotocolversion":
		w.maxVersion, err = o.tlsVersion()
	case "tlsversion", "tlsversions", "enabledtlsprotocols", "enabledsslprotocolsuites":
		err = w.takeVersions(o)
	default:
		if mode, taken = tlsSwitches[o.key()]; !taken {
			return false, nil
		}
		var on bool
		if on, err = o.bool(); !on {
			mode = tlsUnsaid
		}
	}
	w.mode = max(w.mode, mode)
	return true, err
}

func (o option) isOfTLS() bool {
	taken, _ := new(tlsWishes).take(o)
	return taken
}

func (o option) tlsMode() (tlsMode, error) {
	if on, _ := o.bool(); on && tlsSwitches[o.key()] != tlsUnsaid {
		return tlsSwitches[o.key()], nil
	}
	var node map[string]bool // as Node's drivers have it
	if json.Unmarshal([]byte(o.value), &node) == nil && len(node) == 1 {
		if verify, given := node["rejectUnauthorized"]; verify {
			return tlsVerifyFull, nil
		} else if given {
			return tlsRequire, nil
		}
	}
	return choose(o, "disable, prefer, require, verify-ca or verify-full", tlsModes)
}

func (o option) tlsVersion() (uint16, error) { return choose(o, "TLSv1.2 or TLSv1.3", tlsVersions) }

func (w *tlsWishes) takeVersions(list option) error {
	for name := range strings.SplitSeq(list.value, ",") {
		version, err := option{list.name, name}.tlsVersion()
		if err != nil {
			return err
		}
		w.minVersion, w.maxVersion = min(cmp.Or(w.minVersion, version), version), max(w.maxVersion, version)
	}
	return nil
}

// settle ends the options, and lets the tls setting, unless it is nil, ask for more.
func (w *tlsWishes) settle(setting *conf.ClientTLS) error {
	if w.distrusts && w.mode == tlsRequire {
		w.mode = tlsVerifyFull
	}
	if w.prisma && w.Key == "" && w.CA == "" {
		w.CA, w.Cert = w.Cert, ""
	}
	if setting == nil {
		return nil
	}
	if setting.InsecureSkipVerify && (w.mode >= tlsVerifyCA || w.CA != "") {
		return errors.New("asks for the certificate to be checked, which the setting tls.insecure_skip_verify turns off")
	}
	w.CA, w.ServerName, w.InsecureSkipVerify = cmp.Or(setting.CA, w.CA), setting.ServerName, setting.InsecureSkipVerify
	if setting.Cert != "" {
		w.Cert, w.Key = setting.Cert, setting.Key
	}
	switch {
	case setting.InsecureSkipVerify:
		w.mode = tlsRequire
	case w.mode != tlsVerifyCA || setting.ServerName != "":
		w.mode = tlsVerifyFull
	}
	return nil
}

// narrow applies what neither driver has an option for.
func (w *tlsWishes) narrow(config *tls.Config) {
	config.ServerName = cmp.Or(w.ServerName, config.ServerName)
	config.MinVersion, config.MaxVersion = cmp.Or(w.minVersion, config.MinVersion), w.maxVersion
}

// config reads the files. It is nil for no TLS. As in MySQL's own client, naming a file asks for its use.
func (w *tlsWishes) config(host string) (*tls.Config, error) {
	switch {
	case w.CA != "" && (w.mode == tlsUnsaid || w.mode == tlsRequire):
		w.mode = tlsVerifyCA
	case w.Cert != "" && w.mode == tlsUnsaid:
		w.mode = tlsRequire
	case w.minVersion != 0 && w.mode == tlsUnsaid: // the default of the drivers that have that option
		w.mode = tlsPrefer
	case w.mode <= tlsDisable:
		return nil, nil
	}
	if w.CA == "system" {
		w.CA, w.mode = "", tlsVerifyFull
	}
	config, err := w.Config()
	if err != nil {
		return nil, err
	}
	config.ServerName, config.InsecureSkipVerify = host, w.mode < tlsVerifyFull
	if w.mode == tlsVerifyCA {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				chain.Intermediates.AddCert(cert)
			}
			_, err := state.PeerCertificates[0].Verify(chain)
			return err
		}
	}
	w.narrow(config)
	return config, nil
}
