package loader

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"tiercache/conf"
	"tiercache/loader/connect"
)

// logins are the ways into a database. Both are nil for SQLite.
type logins struct{ loads, stream *connect.Connector }

func newLogins(cfg *conf.Config, name string) (l logins, err error) {
	if cfg.Databases[name].Engine == conf.SQLite {
		return l, nil
	}
	if l.loads, err = connect.New(cfg, name, connect.Loads); err != nil {
		return l, err
	}
	if l.stream, err = connect.New(cfg, name, connect.Stream); !cfg.Watches(name) {
		err = nil // watch_url is not in use
	}
	return l, err
}

// keeping returns l with those of old's connectors that differ at most in their credentials, so
// that what runs on them goes on. adopt gives them the new ones, once the reload is sure to succeed.
func (l logins) keeping(old logins) (kept logins, adopt func()) {
	kept = l
	if old.loads.Same(l.loads) {
		kept.loads = old.loads
	}
	if old.stream.Same(l.stream) {
		kept.stream = old.stream
	}
	return kept, func() {
		if kept.loads != l.loads {
			kept.loads.Adopt(l.loads)
		}
		if kept.stream != l.stream {
			kept.stream.Adopt(l.stream)
		}
	}
}

// sameButLogins compares the settings that no connector stands for.
func sameButLogins(a, b conf.Database) bool {
	if a.Engine != conf.SQLite {
		a.URL, a.WatchURL, a.Password, a.TLS = b.URL, b.WatchURL, b.Password, b.TLS
	}
	return a == b
}

// Place is equal for two databases whose URLs differ at most in their passwords.
func (d *Database) Place() string {
	if d.logins.loads == nil {
		return string(d.Conf.URL)
	}
	return d.logins.loads.Place()
}

// Stream connects by watch_url. It stays the same across reloads for as long as the server and the options do.
func (d *Database) Stream() *connect.Connector { return d.logins.stream }

// loginState follows new connections alone, since those that are open go on working after a password has changed.
type loginState struct{ fault atomic.Pointer[connect.Fault] }

// watching returns a dialer that logs each fault once.
func (s *loginState) watching(dial dialer, log *slog.Logger) dialer {
	return func(ctx context.Context, timeout time.Duration) (conn, error) {
		c, err := dial(ctx, timeout)
		if errors.Is(ctx.Err(), context.Canceled) {
			return c, err
		}
		fault, _ := errors.AsType[*connect.Fault](err)
		switch before := s.fault.Swap(fault); {
		case fault != nil && (before == nil || before.Cause != fault.Cause):
			log.Warn(string(fault.Cause), "error", fault.Unwrap(), "remedy", fault.Remedy)
		case err == nil && before != nil:
			log.Info("database accepts the login again")
		}
		return c, err
	}
}
