package watch

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"tiercache/conf"
	"tiercache/loader/connect"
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
	// at the present. beside says that another is running. The stream lasts until ctx ends.
	open(ctx context.Context, resume *position, beside bool) (start position, resumed bool, err error)
	// read passes the stream to out until it fails.
	read(ctx context.Context, out receiver) error
	// committing names the transactions that may be in the log and not yet visible.
	committing(ctx context.Context) ([]string, error)
	// visible reports whether a new query sees all the commits.
	visible(ctx context.Context, commits []commit) (bool, error)
	// side is for queries beside the stream.
	side() *sql.DB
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

func newSource(p *plan) source {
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
	if f, ok := errors.AsType[*connect.Fault](err); ok {
		return &fault{cause: string(f.Cause), remedy: f.Remedy, err: loginError{f}}
	}
	return &fault{cause: cause, err: err}
}

// loginError leaves out the cause, which its fault says already.
type loginError struct{ fault *connect.Fault }

func (e loginError) Error() string { return e.fault.Unwrap().Error() }
func (e loginError) Unwrap() error { return e.fault }

// turnedAway reports that a server gave no connection, which says nothing of its log or of a stream that is open.
func turnedAway(err error) bool {
	_, is := errors.AsType[*connect.Fault](err)
	return is
}

const (
	causeUnreachable = "the database cannot be queried"
	causeRefused     = "the stream cannot be opened"
	causeBroken      = "the stream broke"
)

// errUnreplayable marks a failure that a replay would run into again.
var errUnreplayable = errors.New("the log cannot be read from here")
