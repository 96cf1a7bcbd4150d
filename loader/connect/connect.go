// Package connect makes every connection to Postgres and MySQL, for loads and for watch alike.
//
// A [Connector] stands for one URL. url.go takes that apart, and each engine's options become a
// login. When the server refuses the login, the Connector reads the files behind it again.
package connect

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tiercache/conf"
)

// rereadsPerSecond bounds the work that a wrong password causes.
const rereadsPerSecond = 5

// A Purpose says which of a database's URLs is meant, and which of several hosts suits.
type Purpose int

// The purposes.
const (
	Loads  Purpose = iota // url
	Stream                // watch_url
)

// A Connector opens connections by one URL. It outlives a change of password.
type Connector struct {
	database string
	purpose  Purpose
	place    string
	login    atomic.Pointer[login]

	renewing sync.Mutex
	rereads  *rate.Limiter
}

// A login is all that a connection needs, with the files as they were when it was made.
type login struct {
	cfg  *conf.Config
	path string // of the URL in cfg
	// route is all but the user and the secrets, and secrets is a digest of those.
	route string
	// resolved is the servers and the database, which a service file may supply.
	resolved string
	secrets  [sha256.Size]byte
	session  Session

	// One of these is nil.
	postgres *postgresLogin
	mysql    *mysqlLogin
}

// Session is what a URL says of the sessions that it opens.
type Session struct {
	User, Database string
	// SearchPath is empty if it is left to Postgres.
	SearchPath string
	// LocalSearchPath says that each transaction of a load must set it, since a pooler would refuse it at the start.
	LocalSearchPath bool
	// MayLag says that the URL has several hosts, and asks for standbys among them.
	MayLag bool
	// MaxAge, unless 0, is when a connection must be made again, since its host was chosen for a role that it may lose.
	MaxAge time.Duration
}

// New reads the URL of a Postgres or MySQL database, and the files that it names. It connects to nothing.
func New(cfg *conf.Config, database string, purpose Purpose) (*Connector, error) {
	c := &Connector{database: database, purpose: purpose, rereads: rate.NewLimiter(rereadsPerSecond, rereadsPerSecond)}
	l, a, err := c.read(cfg)
	if err != nil {
		return nil, err
	}
	c.place = fmt.Sprintf("%q %s %s", a.user, a.server(), l.resolved)
	c.login.Store(l)
	return c, nil
}

func (c *Connector) read(cfg *conf.Config) (*login, *address, error) {
	d, l := cfg.Databases[c.database], &login{cfg: cfg, path: "databases." + c.database + ".url"}
	a, err := parseURL(d.URL)
	if err == nil && d.Password != "" {
		a.password = d.Password
	}
	if err == nil && c.purpose == Stream && d.WatchURL != d.URL {
		loads := a
		l.path = "databases." + c.database + ".watch_url"
		if a, err = parseURL(d.WatchURL); err == nil && a.password == "" && a.user == loads.user && d.Password != "" {
			if a.password = d.Password; !slices.ContainsFunc(a.options, option.isOfTLS) { // it must not travel with less care
				a.options = append(a.options, slices.DeleteFunc(loads.options, func(o option) bool { return !o.isOfTLS() })...)
			}
		}
	}
	if err == nil {
		l.route = fmt.Sprintf("%s %+v", a.server(), d.TLS)
		if a.engine == conf.Postgres {
			err = l.forPostgres(a, d.TLS, c.purpose, cfg.Watches(c.database))
		} else {
			err = l.forMySQL(a, d.TLS)
		}
	}
	if err != nil {
		return nil, nil, cfg.Errorf(l.path, "%w", err)
	}
	l.route += l.resolved
	return l, a, nil
}

// noteSecrets lets a login be told from one with other credentials.
func (l *login) noteSecrets(w *tlsWishes, passwords ...string) {
	all := fmt.Appendf(nil, "%q %q", l.session.User, passwords)
	for _, path := range []string{w.CA, w.Cert, w.Key} {
		content, _ := os.ReadFile(path) // most name no file
		all = append(all, content...)
	}
	l.secrets = sha256.Sum256(all)
}

// Place is equal for two URLs that differ at most in their passwords. It holds no secret.
func (c *Connector) Place() string { return c.place }

// Session describes the connections that are made now.
func (c *Connector) Session() Session { return c.login.Load().session }

// Same reports whether the connections of c are as good as those of other. Both may be nil.
func (c *Connector) Same(other *Connector) bool {
	if c == nil || other == nil {
		return c == other
	}
	return c.place == other.place && c.login.Load().route == other.login.Load().route
}

// Adopt has c use the credentials and the configuration of other, which is the [Connector.Same].
func (c *Connector) Adopt(other *Connector) {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	c.login.Store(other.login.Load())
}

// logIn runs open, and once more if the server turns it away and the files have other credentials by now.
func logIn[T any](c *Connector, open func(*login) (T, error)) (T, error) {
	used := c.login.Load()
	conn, err := open(used)
	fault, turnedAway := errors.AsType[*Fault](err)
	if !turnedAway || fault.Cause != LoginRefused && fault.Cause != TLSFailed {
		return conn, err
	}
	next, rereadErr := c.renew(used)
	if rereadErr != nil {
		fault.err = fmt.Errorf("%w; and its files cannot be read again: %w", fault.err, rereadErr)
	}
	if next.secrets == used.secrets {
		return conn, err
	}
	return open(next)
}

// renew returns the latest login. Of those that were refused together, only the first reads the files.
func (c *Connector) renew(refused *login) (*login, error) {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	present := c.login.Load()
	if present.secrets != refused.secrets || !c.rereads.Allow() {
		return present, nil
	}
	cfg, err := present.cfg.Reread()
	if err != nil {
		return present, err
	}
	next, _, err := c.read(cfg)
	if err != nil {
		return present, err
	}
	if next.route != present.route { // the cached rows are those of the server that the URL named before
		return present, errors.New("more than the user and the password has changed, which takes a reload")
	}
	c.login.Store(next)
	return next, nil
}
