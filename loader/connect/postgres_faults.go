package connect

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	pgLoginClass   = "28"
	pgNoDatabase   = "3D000"
	pgNoPrivilege  = "42501"
	pgPoolerError  = "08P01" // PgBouncer's code for all of its own errors
	pgUnknownError = "XX000" // and that of Supabase's and Neon's proxies
)

// pgSettingErrors are for a setting that is unknown, has a bad value or is fixed, and for bad syntax in options.
var pgSettingErrors = []string{"42704", "42602", "22023", "55P02", "42601"}

// postgresFault returns one host's error as it is, unless the configuration is to blame.
func (l *login) postgresFault(err error, config *pgconn.Config, purpose Purpose) error {
	var code string
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		code = refusal.Code
	}
	proxy := code == pgPoolerError || code == pgUnknownError
	switch {
	case proxy && mentions(err, "unsupported startup parameter") && purpose == Stream:
		return l.fault(URLRefused, err, "%s leads to a pooler: point watch_url at Postgres itself")
	case slices.Contains(pgSettingErrors, code), mentions(err, "unsupported startup parameter", "permission denied to set parameter"):
		return l.badOption(err)
	case code == pgNoDatabase, proxy && mentions(err, "no such database"):
		return l.noSuchDatabase(err)
	case proxy && mentions(err, "SSL required", "SSL connection is required", "connection is insecure"):
		return l.wantsTLS(err)
	case strings.HasPrefix(code, pgLoginClass), code == pgNoPrivilege, proxy && mentions(err, "authentication failed", "no such user", "user not found"):
		return l.refused(err)
	case mentions(err, "channel binding", "channel_binding"):
		return l.fault(URLRefused, err, "channel_binding=require in %s needs TLS and a SCRAM password: give the server those, or remove it")
	case mentions(err, "require_auth", "sslcertmode", "protocol version too low"):
		return l.badOption(err)
	case mentions(err, "failed GSS auth"):
		return l.fault(LoginRefused, err, "let the user in %s log in with a password or a certificate: a node has no GSSAPI")
	case !demandsTLS(config): // whatever went wrong with TLS, it was tried without
		return err
	case mentions(err, "server refused TLS"):
		return l.lacksTLS(err)
	case config.SSLNegotiation == "direct" && code == "" && mentions(err, "EOF", "connection reset"):
		return l.fault(TLSFailed, err, "remove sslnegotiation=direct from %s, unless the server is Postgres 17 or later")
	}
	return l.handshakeFault(err)
}

// WrongKind reports a host that target_session_attrs rules out.
func WrongKind(err error) bool {
	return slices.ContainsFunc([]error{
		pgconn.ErrReadOnlyConnection, pgconn.ErrReadWriteConnection, pgconn.ErrPrimaryConnection, pgconn.ErrStandbyConnection,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

// hostsFault blames the URL if every host answered, and none was of the right kind. Otherwise the right one may be down.
func (l *login) hostsFault(err error) error {
	each := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		each = joined.Unwrap()
	}
	if slices.ContainsFunc(each, func(err error) bool { return !WrongKind(err) }) {
		return err
	}
	return l.fault(URLRefused, err, "name a host in %s of the kind that target_session_attrs asks for; for watch, that is the primary unless it says otherwise")
}
