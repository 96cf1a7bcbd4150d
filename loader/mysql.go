package loader

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"

	"tiercache/loader/connect"
)

// MySQL's and MariaDB's error numbers.
const (
	mysqlShutdown       = 1053
	mysqlNoSuchSession  = 1094
	mysqlNoPrivilege    = 1142
	mysqlLockTimeout    = 1205
	mysqlInterrupted    = 1317
	mysqlNeedsReprepare = 1615
	mysqlReadOnly       = 1792
	mariaKilled         = 1927
	mariaTimeout        = 1969
	mysqlTimeout        = 3024
)

// mysqlSession is the part of the driver's connection that is used here.
// Going below database/sql lets the budget own the connections.
type mysqlSession interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type mysqlStatement interface {
	driver.Stmt
	driver.StmtQueryContext
}

type mysqlRows interface {
	driver.Rows
	driver.RowsColumnTypeDatabaseTypeName
}

// mysqlConn always uses prepared statements, so values arrive in one encoding.
type mysqlConn struct {
	session    mysqlSession
	timeout    time.Duration
	name       string // see sessionName
	mariaDB    bool
	prepared   map[string]mysqlStatement
	collations *mysqlCollations // shared with the database's other connections

	cells   []cell
	scratch scratch
}

func mysqlDialer(login *connect.Connector) dialer {
	// The formats need the server's own values, whatever the URL asks for.
	connector := connect.MySQL{Connector: login, Options: []mysql.Option{mysql.TinyInt1IsBool(false), func(config *mysql.Config) error {
		config.ParseTime, config.ColumnsWithAlias, config.MultiStatements = false, false, false
		return nil
	}}}
	collations := new(mysqlCollations)
	return func(ctx context.Context, timeout time.Duration) (conn, error) {
		raw, err := connector.Connect(ctx)
		if err != nil {
			return nil, err
		}
		c := &mysqlConn{session: raw.(mysqlSession), timeout: timeout, prepared: map[string]mysqlStatement{}, collations: collations}
		if err := c.configure(ctx); err != nil {
			c.close()
			return nil, err
		}
		return c, nil
	}
}

func (c *mysqlConn) ping(ctx context.Context) error { return c.session.Ping(ctx) }
func (c *mysqlConn) close()                         { _ = c.session.Close() } // nothing is left to do if it fails

func (c *mysqlConn) run(ctx context.Context, s *statement, calls []call) error {
	if err := c.session.ResetSession(ctx); err != nil { // the server hung up while it was idle
		return because(errUnreachable, errEnded)
	}
	for i := range calls {
		k := &calls[i]
		start := time.Now()
		err := c.execute(ctx, s, k)
		if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok && serverErr.Number == mysqlNeedsReprepare {
			c.forget(s.sql)
		}
		switch {
		case !s.keysOnly && mayBeUnholdable(k.args, err):
			k.err = errUnholdable
		case err != nil:
			if lost := c.fail(ctx, k, err); lost != nil {
				return lost
			}
		case c.timeout > 0 && time.Since(start) >= c.timeout:
			// A function that the timeout interrupts, such as SLEEP, may return a value instead of an error.
			k.err = errTimeout
		}
		if !c.session.IsValid() {
			return errEnded
		}
	}
	return nil
}

func (c *mysqlConn) fail(ctx context.Context, k *call, err error) error {
	switch serverErr, fromServer := errors.AsType[*mysql.MySQLError](err); {
	case !fromServer:
		return connectionError(ctx, err)
	case serverErr.Number == mysqlShutdown || serverErr.Number == mariaKilled:
		return because(errUnreachable, fmt.Errorf("%w: %w", errEnded, err))
	case serverErr.Number == mysqlNeedsReprepare:
		k.err = fmt.Errorf("%w: %w", errRunAlone, err)
	case isMySQLTimeout(serverErr):
		k.err = because(errTimeout, err)
	default:
		k.err = because(errFailed, err)
	}
	return nil
}

func isMySQLTimeout(err *mysql.MySQLError) bool {
	return slices.Contains([]uint16{mariaTimeout, mysqlTimeout, mysqlLockTimeout, mysqlInterrupted}, err.Number)
}

// mysqlCharsetErrors are those for text that cannot be converted, and for a mix of two, three or more collations.
var mysqlCharsetErrors = []uint16{3854, 3988, 1267, 1270, 1271}

// mayBeUnholdable reports whether err may come from a character that a column cannot hold.
// A query that is at fault itself gives the same errors, but gives them for the stand-in too.
func mayBeUnholdable(args []arg, err error) bool {
	serverErr, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(mysqlCharsetErrors, serverErr.Number) && slices.ContainsFunc(args, arg.beyondASCII)
}

// execute passes the result to the call. It returns only the server's and the connection's errors.
func (c *mysqlConn) execute(ctx context.Context, s *statement, k *call) error {
	k.sent = true
	rows, err := c.query(ctx, s, k.args)
	if err != nil {
		return err
	}
	types := mysqlTypes(rows)
	bitColumns := c.bitColumns(s.sql, rows, types)
	out := k.out
	var held *heldResult
	if c.mariaDB && !s.keysOnly && !s.verbatim && !markJSONColumns(s, rows.Columns(), types) {
		held = new(heldResult)
		out = held
	}
	if own, ok := out.(*heldResult); ok {
		for i := range types {
			own.types = append(own.types, rows.ColumnTypeDatabaseTypeName(i))
		}
	}
	outcome := out.columns(rows.Columns())
	values := make([]driver.Value, len(types))
	var rest drain
	// Reading to the end, unlike rows.Close, stays under ctx.
	for err = rows.Next(values); err == nil; err = rows.Next(values) {
		if outcome == nil {
			c.cells, c.scratch = c.cells[:0], c.scratch[:0]
			for i, value := range values {
				c.cells = append(c.cells, types[i].cell(&c.scratch, value))
			}
			for _, b := range bitColumns {
				if value := &c.cells[b.index]; value.kind == kindText && outcome == nil {
					*value, outcome = b.number(&c.scratch, value.text)
				}
			}
		}
		if outcome == nil {
			outcome = out.row(c.cells)
		}
		if outcome != nil && (c.timeout == 0 || rest.tooLong(outcome)) { // nothing bounds the rest of a scan
			k.err = outcome
			c.close()
			return nil
		}
	}
	if closeErr := rows.Close(); errors.Is(err, io.EOF) {
		err = closeErr
	}
	if err == nil && held != nil && outcome == nil {
		if err = c.learnJSONColumns(ctx, s, held.names); err == nil {
			markJSONColumns(s, held.names, types)
			outcome = held.replay(k.out, types)
		}
	}
	if err == nil {
		k.err = outcome
	}
	return err
}

func (c *mysqlConn) query(ctx context.Context, s *statement, args []arg) (mysqlRows, error) {
	prepared, err := c.prepare(ctx, s.sql)
	if err != nil {
		return nil, err
	}
	values := make([]driver.NamedValue, len(s.order))
	for i, argument := range s.order {
		values[i].Ordinal = i + 1
		switch a := args[argument]; {
		case a.null:
		case a.isInt:
			values[i].Value, _ = canonicalInt(a.text)
		default:
			values[i].Value = a.text
		}
	}
	rows, err := prepared.QueryContext(ctx, values)
	if err != nil {
		return nil, err
	}
	return rows.(mysqlRows), nil
}

func (c *mysqlConn) prepare(ctx context.Context, sql string) (mysqlStatement, error) {
	if prepared := c.prepared[sql]; prepared != nil {
		return prepared, nil
	}
	for other := range c.prepared {
		if len(c.prepared) < maxPrepared {
			break
		}
		c.forget(other)
	}
	prepared, err := c.session.PrepareContext(ctx, sql)
	if err != nil {
		return nil, err
	}
	c.prepared[sql] = prepared.(mysqlStatement)
	return c.prepared[sql], nil
}

func (c *mysqlConn) forget(sql string) {
	if prepared := c.prepared[sql]; prepared != nil {
		_ = prepared.Close() // a broken connection shows at its next use
		delete(c.prepared, sql)
	}
}

// queryAll runs a statement of our own.
func (c *mysqlConn) queryAll(ctx context.Context, sql string, args []arg) (*heldResult, error) {
	s := &statement{sql: sql, keysOnly: true}
	for i := range args {
		s.order = append(s.order, i)
	}
	defer c.forget(sql)
	result := new(heldResult)
	k := call{args: args, out: result}
	if err := c.execute(ctx, s, &k); err != nil {
		return nil, err
	}
	return result, k.err
}

func (c *mysqlConn) queryRows(ctx context.Context, sql string, args []arg) ([][]cell, error) {
	result, err := c.queryAll(ctx, sql, args)
	if err != nil {
		return nil, err
	}
	return result.rows, nil
}

// inspect executes s for no rows, since the driver tells a statement's columns only then.
func (c *mysqlConn) inspect(ctx context.Context, s *statement, sample []arg) ([]string, error) {
	if _, err := c.session.ExecContext(ctx, "SET SESSION sql_select_limit = 0", nil); err != nil {
		return nil, err
	}
	rows, err := c.query(ctx, s, sample)
	if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		switch {
		case isMySQLTimeout(serverErr): // the query's own LIMIT overrides ours
			return nil, nil
		case serverErr.Number == mysqlReadOnly:
			return nil, errWrites
		}
	}
	if err != nil {
		return nil, err
	}
	return append([]string{}, rows.Columns()...), nil
}
