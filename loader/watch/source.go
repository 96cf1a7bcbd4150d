package watch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/conf"
	"tiercache/internal/check"
)

const (
	// heartbeat is how often a quiet stream is made to show that it is alive.
	heartbeat = 500 * time.Millisecond
	// silenceLimit is how long the database may take over a heartbeat or a query.
	silenceLimit = 5 * time.Second
)

// source is one engine's change stream, for one attempt at following it.
// inspect and visible may run beside read.
type source interface {
	// inspect reads the settings and the watched tables' definitions, which read uses from then on.
	inspect(ctx context.Context) (*catalog, error)
	// open starts the stream at resume if it can replay from there, and otherwise
	// at the present. The stream lasts until ctx ends.
	open(ctx context.Context, resume *position) (start position, resumed bool, err error)
	// read passes the stream to out until it fails.
	read(ctx context.Context, out receiver) error
	// committing names the transactions that may be in the log and not yet visible.
	committing(ctx context.Context) ([]string, error)
	// visible reports whether a new query sees all the commits.
	visible(ctx context.Context, commits []commit) (bool, error)
	close()
}

// receiver takes what a source reads. It never waits for the cache.
type receiver interface {
	// committed takes over a transaction that ends at end.
	committed(c changes, id commit, end position) error
	// reached says that every commit up to p has been passed on.
	reached(p position)
	// refresh has the source inspected again.
	refresh(ctx context.Context) error
}

func newSource(p *plan) (source, error) {
	if p.database.Engine == conf.Postgres {
		return newPostgres(p)
	}
	return newMySQL(p)
}

// position is a place in a server's log.
type position struct {
	// Log identifies the log. Offsets of different logs cannot be compared.
	Log    string `json:"log"`
	Offset uint64 `json:"offset"`
	// FileBorn tells a binlog file from a later one of the same name.
	FileBorn uint32 `json:"file_born,omitempty"`
}

func (p position) covers(other position) bool { return p.Log == other.Log && p.Offset >= other.Offset }

// commit identifies a transaction to the source that read it.
type commit struct {
	number uint64 // Postgres's transaction ID, or the binlog offset
	gtid   string
	at     time.Time // by this node's clock
}

// severity is what a failed finding does to the stream.
type severity int

const (
	degrades severity = iota // it works, at a cost or with an exception
	blinds                   // it runs, but lacks a table's changes
	stops                    // it cannot run
)

// finding is one requirement. The text of its error is ours, so clients may see it.
type finding struct {
	check.Result
	severity severity
}

// catalog is the outcome of an inspection.
type catalog struct {
	findings []finding
	// definitions holds, by table, text that changes whenever rows may have changed unseen.
	definitions map[string]string
	// spent asks for a new stream to take over, since this one makes the server keep its log.
	spent bool
}

// require records a finding, and returns ok.
func (c *catalog) require(ok bool, s severity, what, problem, remedy string) bool {
	f := finding{Result: check.Result{What: what}, severity: s}
	if !ok {
		f.Err, f.Remedy = errors.New(problem), remedy
	}
	c.findings = append(c.findings, f)
	return ok
}

// failure returns the first failed finding of that severity, or nil.
func (c *catalog) failure(s severity) error {
	for _, f := range c.findings {
		if f.Err != nil && f.severity == s {
			return &fault{cause: f.Err.Error(), remedy: f.Remedy}
		}
	}
	return nil
}

// shapes sums up, for each target, the definitions of its tables.
type shapes map[targetID]uint64

func (c *catalog) shapes(p *plan) shapes {
	all := shapes{}
	for _, t := range p.targets {
		sum := xxhash.New()
		for _, r := range t.rules {
			_, _ = sum.WriteString(c.definitions[r.Table] + "\x00") // never fails
		}
		all[t.id] = sum.Sum64()
	}
	return all
}

// fault is an error with a cause that is safe to show to any client.
type fault struct {
	cause, remedy string
	err           error // for the log alone; may be nil
}

func (f *fault) Error() string {
	if f.err == nil {
		return f.cause
	}
	return fmt.Sprintf("%s: %v", f.cause, f.err)
}

func (f *fault) Unwrap() error { return f.err }

// asFault gives err the cause, unless it has one.
func asFault(cause string, err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	return &fault{cause: cause, err: err}
}

const (
	causeUnreachable = "the database cannot be queried"
	causeRefused     = "the stream cannot be opened"
	causeBroken      = "the stream broke"
	// The parser's own error may quote the URL.
	causeBadURL = "watch_url is not a valid URL"
)

// errUnreplayable marks a failure that a replay would run into again.
var errUnreplayable = errors.New("the log cannot be read from here")
