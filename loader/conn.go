package loader

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

// A conn is one read-only connection, used by one goroutine at a time.
type conn interface {
	// run executes s once for each call, in order, and records the outcomes in
	// the calls. It returns an error if the connection cannot be used again;
	// calls that were still pending then keep errNotRun.
	run(ctx context.Context, s *statement, calls []call) error
	// inspect has the database vet s, and returns the names of its columns, or
	// nil if they cannot be known without a long query. The connection can
	// then only be closed.
	inspect(ctx context.Context, s *statement, sample []arg) ([]string, error)
	// compare finds how l's query compares each text parameter with its column.
	compare(ctx context.Context, l *Loader) ([]comparison, error)
	// fail charges a statement's error to its call. It returns an error if the connection cannot be used again.
	fail(ctx context.Context, k *call, err error) error
	ping(ctx context.Context) error
	close()
}

// A dialer opens a connection on which the server ends any statement after
// timeout, or never if that is 0.
type dialer func(ctx context.Context, timeout time.Duration) (conn, error)

// A statement is SQL in the engine's own spelling.
type statement struct {
	sql      string
	order    []int // the argument that each of the engine's placeholders takes
	settings []setting
	// paramOIDs, unless nil, are the Postgres types of the placeholders.
	paramOIDs []uint32
	// keysOnly marks a query for keys, whose columns are read as the database writes them.
	keysOnly bool
	// verbatim marks a query whose JSON columns are passed on as text, so that they need not be told apart.
	verbatim bool

	// What the engines have learnt about it, shared between connections.
	signature   atomic.Pointer[pgSignature]
	jsonColumns atomic.Pointer[mariaJSONColumns]
}

// A setting is a Postgres setting with a fixed value, or an argument's if arg >= 0.
type setting struct {
	name, value string
	arg         int
}

// An arg is the value of one placeholder.
type arg struct {
	text  string
	isInt bool
	null  bool
}

// notText reports that the argument is no SQL text value.
func (a arg) notText() bool { return !utf8.ValidString(a.text) || strings.IndexByte(a.text, 0) >= 0 }

func (a arg) beyondASCII() bool {
	return !a.null && strings.ContainsFunc(a.text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// A call is one execution of a statement.
type call struct {
	args []arg
	out  sink
	// err begins as errNotRun. It is nil once out has the whole result.
	err error
	// sent says that the database began to execute it.
	sent bool
}

func (k call) pending() bool { return errors.Is(k.err, errNotRun) }

// A sink takes a result. What it is given is valid only during the call,
// except for the names, which it must not change.
type sink interface {
	columns(names []string) error
	row(cells []cell) error
}

// The outcomes of a call that are not answers for a client.
var (
	errNotRun = errors.New("the statement was not run")
	// errRunAlone asks for another try, apart from other keys.
	errRunAlone = errors.New("the statement was interrupted")
	// errUnholdable means that no value of the column can equal the argument.
	errUnholdable = errors.New("the parameter's type cannot hold the value")
	// errEnded marks a connection that is unusable, but known to run nothing on the server.
	errEnded = errors.New("the connection was closed")
)

var errWrites = errors.New("the statement changes or locks data")

// maxPrepared bounds the statements that one connection keeps prepared.
const maxPrepared = 128
