package loader

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/ncruces/go-sqlite3/ext/rtree"
)

type sqliteConn struct {
	path     string
	file     os.FileInfo // as it was when db was opened
	db       *sqlite3.Conn
	timeout  time.Duration
	prepared map[string]*sqliteStatement

	cells   []cell
	scratch scratch
}

type sqliteStatement struct {
	*sqlite3.Stmt
	names    []string
	declared []string // each column's declared type, in upper case
}

func sqliteDialer(rawURL string) dialer {
	path := strings.TrimPrefix(rawURL, "sqlite:")
	return func(ctx context.Context, timeout time.Duration) (conn, error) {
		c := &sqliteConn{path: path, timeout: timeout, prepared: map[string]*sqliteStatement{}}
		if err := c.ping(ctx); err != nil {
			c.close()
			return nil, err
		}
		return c, nil
	}
}

// follow opens the file that is now at the path, unless it is open and unchanged. SQLite itself
// would go on reading one that was renamed over, and trust its cache of one that was copied over.
func (c *sqliteConn) follow() error {
	file, err := os.Stat(c.path)
	if err != nil {
		return err
	}
	if c.db != nil && os.SameFile(file, c.file) && file.ModTime().Equal(c.file.ModTime()) && file.Size() == c.file.Size() {
		return nil
	}
	c.close()
	uri := url.URL{Scheme: "file", OmitHost: true, Path: filepath.Clean(c.path), RawQuery: "vfs=" + guestVFSName}
	if c.db, err = sqlite3.OpenFlags(uri.String(), sqlite3.OPEN_READONLY|sqlite3.OPEN_URI); err != nil {
		return err
	}
	c.file = file
	// The wait for a writer's lock ends with the statement's context.
	return errors.Join(c.db.BusyTimeout(time.Hour), fts5.Register(c.db), rtree.Register(c.db))
}

// ping reads the file's header.
func (c *sqliteConn) ping(ctx context.Context) error {
	if err := c.follow(); err != nil {
		return err
	}
	defer c.db.SetInterrupt(c.db.SetInterrupt(ctx))
	return c.db.Exec("PRAGMA schema_version")
}

// close ignores errors: with nothing written, there is nothing to lose.
func (c *sqliteConn) close() {
	c.forgetAll()
	_ = c.db.Close()
	c.db = nil
}

func (c *sqliteConn) forgetAll() {
	for _, prepared := range c.prepared {
		_ = prepared.Close() // it repeats the last execution's error
	}
	clear(c.prepared)
}

func (c *sqliteConn) run(ctx context.Context, s *statement, calls []call) error {
	if err := c.follow(); err != nil {
		return because(errUnreachable, errors.Join(errEnded, err))
	}
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	defer c.db.SetInterrupt(c.db.SetInterrupt(ctx))
	for i := range calls {
		if err := c.execute(s, &calls[i]); err != nil {
			if lost := c.fail(ctx, &calls[i], err); lost != nil {
				return lost
			}
		}
	}
	return nil
}

func (c *sqliteConn) fail(ctx context.Context, k *call, err error) error {
	switch {
	case ctx.Err() != nil:
		k.err = because(errTimeout, err)
	case errors.Is(err, sqlite3.IOERR), errors.Is(err, sqlite3.CANTOPEN), errors.Is(err, sqlite3.NOTADB):
		return because(errUnreachable, errors.Join(errEnded, err))
	default:
		k.err = because(errFailed, err)
	}
	return nil
}

// execute passes the result to the call. It returns only SQLite's errors.
func (c *sqliteConn) execute(s *statement, k *call) error {
	k.sent = true
	prepared, err := c.prepare(s.sql)
	if err != nil {
		return err
	}
	for i, argument := range s.order {
		switch a := k.args[argument]; {
		case a.null:
			err = prepared.BindNull(i + 1)
		case a.isInt:
			n, _ := canonicalInt(a.text)
			err = prepared.BindInt64(i+1, n)
		default:
			err = prepared.BindText(i+1, a.text)
		}
		if err != nil {
			return err
		}
	}
	more := prepared.Step()
	if prepared.Status(sqlite3.STMTSTATUS_REPREPARE, true) > 0 { // the schema changed
		prepared.describe()
	}
	outcome := k.out.columns(prepared.names)
	for ; more && outcome == nil; more = outcome == nil && prepared.Step() {
		c.cells, c.scratch = c.cells[:0], c.scratch[:0]
		for i, declared := range prepared.declared {
			if s.keysOnly {
				declared = ""
			}
			c.cells = append(c.cells, prepared.cell(&c.scratch, i, declared))
		}
		outcome = k.out.row(c.cells)
	}
	err = prepared.Err()
	if resetErr := prepared.Reset(); err == nil {
		err = resetErr
	}
	if err == nil {
		k.err = outcome
	}
	return err
}

func (c *sqliteConn) prepare(sql string) (*sqliteStatement, error) {
	if prepared := c.prepared[sql]; prepared != nil {
		return prepared, nil
	}
	if len(c.prepared) >= maxPrepared {
		c.forgetAll()
	}
	stmt, tail, err := c.db.Prepare(sql)
	if err != nil {
		return nil, err
	}
	if stmt == nil {
		return nil, errors.New("the query is empty")
	}
	second, _, err := c.db.Prepare(tail)
	switch {
	case err != nil || second != nil:
		err = errors.New("the query has more than one statement")
	case !stmt.ReadOnly():
		err = errWrites
	}
	if err != nil {
		return nil, errors.Join(err, stmt.Close(), second.Close())
	}
	prepared := &sqliteStatement{Stmt: stmt}
	prepared.describe()
	c.prepared[sql] = prepared
	return prepared, nil
}

func (c *sqliteConn) inspect(ctx context.Context, s *statement, _ []arg) ([]string, error) {
	defer c.db.SetInterrupt(c.db.SetInterrupt(ctx))
	prepared, err := c.prepare(s.sql)
	if err != nil {
		return nil, err
	}
	return prepared.names, nil
}

func (s *sqliteStatement) describe() {
	s.names, s.declared = make([]string, s.ColumnCount()), make([]string, s.ColumnCount())
	for i := range s.names {
		s.names[i], s.declared[i] = s.ColumnName(i), strings.ToUpper(s.ColumnDeclType(i))
	}
}

// cell goes by the value's own type, which in SQLite need not be the column's.
func (s *sqliteStatement) cell(buf *scratch, i int, declared string) cell {
	switch s.ColumnType(i) {
	case sqlite3.INTEGER:
		switch n, isBool := s.ColumnInt64(i), declared == "BOOLEAN" || declared == "BOOL"; {
		case isBool && n == 0:
			return cellFalse
		case isBool && n == 1:
			return cellTrue
		default:
			return buf.integer(n)
		}
	case sqlite3.FLOAT:
		return buf.float(s.ColumnFloat(i), 64)
	case sqlite3.BLOB:
		return buf.keep(kindBytes, append(*buf, s.ColumnRawBlob(i)...))
	case sqlite3.TEXT:
		// Reading the next column may move SQLite's memory.
		value := buf.keep(kindText, append(*buf, s.ColumnRawText(i)...))
		switch declared {
		case "JSON", "JSONB":
			value.kind = kindJSON
		case "DATETIME", "TIMESTAMP", "TIMESTAMPTZ":
			return buf.timestamp(value.text, false)
		}
		return value
	default:
		return cell{}
	}
}
