package loader

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"tiercache/loader/connect"
)

const (
	pgQueryCanceled     = "57014"
	pgOutOfRange        = "22003"
	pgUntranslatable    = "22P05"
	pgNoSuchFunction    = "42883"
	pgNoPrivilege       = "42501"
	pgBadStatementClass = "42"    // a syntax error, or a missing table, column or privilege
	pgPoolerError       = "08P01" // PgBouncer's code for all of its own errors

	// pgTrustedIdle is how long a connection may lie idle and be used unchecked.
	pgTrustedIdle = 250 * time.Millisecond
)

// pgParameterContext matches the context of an error in a parameter, such as "unnamed portal parameter $1", in any language.
var pgParameterContext = regexp.MustCompile(`^[^\n"]*\$\d+[^\n"]*$`)

// pgConn sends each round trip as one transaction that holds all of its state.
// It uses only the unnamed statement, parsed anew in each transaction, so a
// pooler may move it between servers and a migration cannot outdate it.
type pgConn struct {
	pg      *pgconn.PgConn
	types   *pgTypes
	timeout time.Duration
	opening []string // the statements that begin each transaction
	lastUse time.Time

	values  [][]byte
	cells   []cell
	scratch scratch
}

func (c *pgConn) ping(ctx context.Context) error { return c.pg.Ping(ctx) }

func (c *pgConn) close() { connect.ClosePostgres(c.pg) }

func (c *pgConn) run(ctx context.Context, s *statement, calls []call) error {
	// A connection that fails under a statement costs its slot for a whole timeout; under a ping it does not.
	if time.Since(c.lastUse) > pgTrustedIdle {
		if err := c.ping(ctx); err != nil {
			return connectionError(ctx, fmt.Errorf("%w: %w", errEnded, err))
		}
	}
	defer func() { c.lastUse = time.Now() }()

	// A migration may have widened a type, so only a new signature rules a value out.
	signature := s.signature.Load()
	if signature == nil || slices.ContainsFunc(calls, func(k call) bool { return !signature.holds(s, k.args) }) {
		var err error
		if signature, err = c.describe(ctx, s, calls[0].args); err != nil {
			return c.fail(ctx, &calls[0], err)
		}
		for i := range calls {
			k := &calls[i]
			switch wide := signature.widened(s, k.args); {
			case signature.holds(s, k.args):
			case wide == nil:
				k.err = errUnholdable
			case len(calls) > 1:
				k.err = errRunAlone
			default:
				return c.runWidened(ctx, wide, calls)
			}
		}
	}
	if !slices.ContainsFunc(calls, call.pending) {
		return nil
	}
	if len(calls) == 1 {
		return c.pipeline(ctx, s, signature, calls)
	}
	return c.cutPipeline(ctx, s, signature, calls)
}

// runWidened runs one call with a bigint where the query has a smaller integer, as SQL does for a large literal.
func (c *pgConn) runWidened(ctx context.Context, wide *statement, calls []call) error {
	lost := c.run(ctx, wide, calls)
	if serverErr, ok := errors.AsType[*pgconn.PgError](calls[0].err); ok && (serverErr.Code == pgNoSuchFunction || serverErr.Code == pgOutOfRange) {
		calls[0].err = errUnholdable // a function or a cast takes only the smaller type
	}
	return lost
}

// cutPipeline cancels a pipeline that takes half the timeout: keys that have
// turned slow must not wait for each other until all time out. That yields the
// results so far, and frees the other keys for other slots.
// See TestSlowKeysLeaveTheirPipeline.
func (c *pgConn) cutPipeline(ctx context.Context, s *statement, signature *pgSignature, calls []call) error {
	cancelled := make(chan struct{})
	timer := time.AfterFunc(c.timeout/2, func() {
		defer close(cancelled)
		_ = c.pg.CancelRequest(ctx) // if it is lost, the pipeline runs on to its deadline
	})
	err := c.pipeline(ctx, s, signature, calls)
	if timer.Stop() {
		return err
	}
	<-cancelled
	for i := range calls {
		if errors.Is(calls[i].err, errTimeout) {
			calls[i].err = errRunAlone
		}
	}
	if err == nil {
		return errEnded // a late cancellation must not hit the next statement
	}
	return err
}

// pipeline runs the pending calls in one round trip. Postgres skips whatever
// follows an error, so those calls stay pending.
func (c *pgConn) pipeline(ctx context.Context, s *statement, signature *pgSignature, calls []call) error {
	// Setting a key's settings replaces the unnamed statement.
	reparse := len(s.settings) > 0
	p := c.begin(ctx)
	first := slices.IndexFunc(calls, call.pending)
	for i := range calls {
		if k := &calls[i]; k.pending() {
			if i == first || reparse {
				c.prepare(p, s, k.args)
			}
			p.SendQueryStatement(signature.description, signature.encode(&c.values, &c.scratch, s, k.args), nil, nil)
		}
	}
	err := c.send(p)
	current := &calls[first]
	for i := first; i < len(calls) && err == nil; i++ {
		if !calls[i].pending() {
			continue
		}
		if current = &calls[i]; i == first || reparse {
			var now *pgconn.StatementDescription
			if now, err = c.prepared(p, s); err == nil && !signature.describes(now) {
				signature = c.types.signature(now)
				s.signature.Store(signature)
			}
		}
		if err == nil {
			err = c.read(p, s, signature, current)
		}
	}
	if err = c.end(ctx, p, err); err != nil && current.pending() {
		return c.fail(ctx, current, err)
	}
	if c.pg.IsClosed() {
		return errEnded
	}
	return nil
}

// read passes one result to the call. It returns only the server's and the connection's errors.
func (c *pgConn) read(p *pgconn.Pipeline, s *statement, signature *pgSignature, k *call) error {
	rows, err := nextResult[*pgconn.ResultReader](p)
	if signature == nil || !signature.holds(s, k.args) { // a migration brought new types
		k.err = errRunAlone
	}
	if k.sent = true; err != nil {
		return err
	}
	outcome := errRunAlone
	if k.pending() {
		outcome = k.out.columns(signature.names)
	}
	for outcome == nil && rows.NextRow() {
		c.cells, c.scratch = c.cells[:0], c.scratch[:0]
		for i, text := range rows.Values() {
			column := signature.columns[i]
			if s.keysOnly {
				column = pgType{}
			}
			c.cells = append(c.cells, column.cell(&c.scratch, text))
		}
		outcome = k.out.row(c.cells)
	}
	abandon := outcome != nil && c.timeout == 0 // nothing bounds the rest of a scan
	for rest := (drain{}); !abandon && overLimit(outcome) && rows.NextRow(); {
		abandon = rest.tooLong(outcome)
	}
	if abandon {
		k.err = outcome
		c.close()
		return errEnded
	}
	if _, err = rows.Close(); err == nil {
		k.err = outcome
	}
	return err
}

func (c *pgConn) fail(ctx context.Context, k *call, err error) error {
	serverErr, fromServer := errors.AsType[*pgconn.PgError](err)
	_, tooLarge := errors.AsType[*pgproto3.ExceededMaxBodyLenErr](err)
	switch {
	case tooLarge:
		k.err = errTooLarge
	case !fromServer:
		return connectionError(ctx, err)
	case serverErr.SeverityUnlocalized == "FATAL", serverErr.Code == pgPoolerError:
		return because(errUnreachable, fmt.Errorf("%w: %w", errEnded, err))
	case serverErr.Code == pgUntranslatable && pgParameterContext.MatchString(serverErr.Where):
		k.err = errUnholdable // by the database's encoding
	case serverErr.Code == pgQueryCanceled:
		k.err = because(errTimeout, err)
	default:
		k.err = because(errFailed, err)
	}
	if c.pg.IsClosed() {
		return errEnded
	}
	return nil
}

// begin queues the opening of a transaction.
func (c *pgConn) begin(ctx context.Context) *pgconn.Pipeline {
	p := c.pg.StartPipeline(ctx)
	for _, sql := range c.opening {
		p.SendQueryParams(sql, nil, nil, nil, nil)
	}
	return p
}

// send closes the transaction, sends it and reads the replies to its opening.
// A rollback also undoes any setting that the query itself changed.
func (c *pgConn) send(p *pgconn.Pipeline) error {
	p.SendQueryParams("ROLLBACK", nil, nil, nil, nil)
	err := p.Sync()
	for i := 0; i < len(c.opening) && err == nil; i++ {
		err = skipResult(p)
	}
	return err
}

// end reads the remaining replies, and leaves the connection idle or closed.
// It returns err, or else its own.
func (c *pgConn) end(ctx context.Context, p *pgconn.Pipeline, err error) error {
	if c.pg.IsClosed() {
		return err
	}
	if closeErr := p.Close(); err == nil {
		err = closeErr
	}
	if !c.pg.IsClosed() && c.pg.TxStatus() != 'I' && c.pg.Exec(ctx, "ROLLBACK").Close() != nil {
		c.close()
	}
	return err
}

// prepare queues one key's settings and the parsing of s. Every key sets every
// setting, so none sees the values of the key before it.
func (c *pgConn) prepare(p *pgconn.Pipeline, s *statement, args []arg) {
	for _, setting := range s.settings {
		value := setting.value
		if setting.arg >= 0 {
			value = args[setting.arg].text
		}
		p.SendQueryParams("SELECT pg_catalog.set_config($1, $2, true)", [][]byte{[]byte(setting.name), []byte(value)}, nil, nil, nil)
	}
	p.SendPrepare("", s.sql, s.paramOIDs)
}

// prepared reads the replies to prepare.
func (c *pgConn) prepared(p *pgconn.Pipeline, s *statement) (*pgconn.StatementDescription, error) {
	for range s.settings {
		if err := skipResult(p); err != nil {
			return nil, err
		}
	}
	return nextResult[*pgconn.StatementDescription](p)
}

// describe learns the types of s without running it.
func (c *pgConn) describe(ctx context.Context, s *statement, args []arg) (*pgSignature, error) {
	p := c.begin(ctx)
	c.prepare(p, s, args)
	var description *pgconn.StatementDescription
	err := c.send(p)
	if err == nil {
		description, err = c.prepared(p, s)
	}
	if err = c.end(ctx, p, err); err != nil {
		return nil, err
	}
	signature, err := c.types.learn(ctx, c, description)
	if err == nil {
		s.signature.Store(signature)
	}
	return signature, err
}

// query runs one statement of our own under the settings of s, and returns its rows.
func (c *pgConn) query(ctx context.Context, s *statement, args []arg, values [][]byte) ([][][]byte, error) {
	p := c.begin(ctx)
	c.prepare(p, s, args)
	p.SendQueryPrepared("", values, nil, nil)
	var reader *pgconn.ResultReader
	var rows [][][]byte
	err := c.send(p)
	if err == nil {
		_, err = c.prepared(p, s)
	}
	if err == nil {
		reader, err = nextResult[*pgconn.ResultReader](p)
	}
	if err == nil {
		result := reader.Read()
		rows, err = result.Rows, result.Err
	}
	return rows, c.end(ctx, p, err)
}

// inspect also plans the statement, since parsing alone checks no privileges.
func (c *pgConn) inspect(ctx context.Context, s *statement, sample []arg) ([]string, error) {
	signature, err := c.describe(ctx, s, sample)
	if err != nil {
		return nil, err
	}
	explain := &statement{sql: "EXPLAIN (FORMAT JSON) " + s.sql, settings: s.settings}
	plan, err := c.query(ctx, explain, sample, make([][]byte, len(s.order)))
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Code != pgNoPrivilege {
		// Only a missing privilege counts: some statements cannot be explained, or not with NULLs.
		return signature.names, nil
	}
	if err != nil {
		return nil, err
	}
	for _, node := range []string{`"Node Type": "ModifyTable"`, `"Node Type": "LockRows"`} {
		if strings.Contains(string(plan[0][0]), node) {
			return nil, errWrites
		}
	}
	return signature.names, nil
}

func nextResult[T *pgconn.ResultReader | *pgconn.StatementDescription](p *pgconn.Pipeline) (T, error) {
	next, err := p.GetResults()
	result, ok := next.(T)
	if err == nil && !ok {
		err = fmt.Errorf("unexpected reply %T", next)
	}
	return result, err
}

func skipResult(p *pgconn.Pipeline) error {
	rows, err := nextResult[*pgconn.ResultReader](p)
	if err == nil {
		_, err = rows.Close()
	}
	return err
}
