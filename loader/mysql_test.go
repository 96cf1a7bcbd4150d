package loader

import (
	"context"
	"database/sql/driver"
	"fmt"
	"regexp"
	"testing"

	"tiercache/internal/testbed"
)

func TestBitExpressions(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	db.Exec("CREATE TABLE t (id int, flag bit(1), octet bit(8)); INSERT INTO t VALUES (1, 0, 48), (2, 1, 5), (3, NULL, 200)")
	f := start(t, db.URL, "",
		spec("flag", "<id:int>", "SELECT (SELECT flag FROM t WHERE id = :id) a, COALESCE(flag, flag) b, octet FROM t WHERE id = :id"),
		spec("max", "<id:int>", "SELECT MAX(flag) FROM t WHERE id = :id", "format: value"),
		spec("octet", "<id:int>", "SELECT COALESCE(octet, octet) AS n FROM t WHERE id = :id", "format: value"))
	f.want("flag:1", `{"a":0,"b":0,"octet":48}`)
	f.want("flag:2", `{"a":1,"b":1,"octet":5}`)
	f.want("flag:3", `{"a":null,"b":null,"octet":200}`)
	f.want("max:1", "0")
	f.want("octet:1", "48")
	f.want("octet:3", "200")
	f.want("octet:2", map[bool]string{false: "5", true: failure(errUnclearBit)}[testbed.OracleMySQL()])
}

func TestTextThatAColumnCannotHoldIsNoRow(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	db.Exec(`CREATE TABLE t (a varchar(9) COLLATE latin1_swedish_ci, b varchar(9) COLLATE latin1_german1_ci);
		INSERT INTO t VALUES ('é', 'é'), ('?', '?')`)
	const anything = "format: value, params: {s: {regex: .+}}"
	for _, options := range []string{"", "?charset=utf8mb4,utf8", "?charset=latin1"} {
		f := start(t, db.URL+options, "",
			spec("is", "<s:text>", "SELECT a FROM t WHERE a = :s", anything),
			spec("bad", "<s:text>", "SELECT a FROM t WHERE a = b AND a = :s", anything))
		f.want("is:é", "é")
		f.want("is:😀", "nil")
		f.want("bad:😀", failure(errFailed))
	}
}

func TestServerDefaultsDoNotCutAResultShort(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	db.Exec(products)
	f := start(t, db.URL+"?sql_select_limit=1&group_concat_max_len=4", "",
		spec("rows", "1", "SELECT id FROM products WHERE id < 3 ORDER BY id", "format: rows"),
		spec("list", "1", "SELECT GROUP_CONCAT(id ORDER BY id) FROM products", "format: value"))
	f.want("rows:1", `[{"id":1},{"id":2}]`)
	f.want("list:1", "1,2,3,4")
}

// lockProducts holds the table until the test ends, and returns the count of statements that wait for it.
func lockProducts(t *testing.T, db *testbed.Database) (waiting func() int) {
	t.Helper()
	db.Exec(products)
	session, err := db.DB.Conn(t.Context())
	if err == nil {
		_, err = session.ExecContext(t.Context(), "LOCK TABLES products WRITE")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return func() int {
		return db.Int("SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'")
	}
}

func TestASlotIsFreeOnlyOnceTheServerHasEndedItsStatement(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	waiting := lockProducts(t, db)
	// This outlasts each of the server's own limits.
	db.Exec("CREATE PROCEDURE stubborn() BEGIN SET lock_wait_timeout = 1000; SELECT * FROM products; END")
	for _, query := range []string{"SELECT * FROM products", "CALL stubborn()"} {
		f := start(t, db.URL, "timeout: 300ms", spec("p", "1", query))
		testbed.Eventually(t, query+" times out", func() bool { return f.get("p:1") == failure(errTimeout) })
		f.waitFor(0, 0)
		if n := waiting(); n != 0 {
			t.Errorf("%s: the slot is free, but %d statements still wait", query, n)
		}
	}
}

func TestAnAbandonedScanEndsOnTheServer(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	waiting := lockProducts(t, db)
	l := start(t, db.URL, "", spec("p", "<id:int>", "SELECT 1")).Named("p")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- l.ScanKeys(ctx, "SELECT id FROM products", func(string) error { return nil }) }()
	testbed.Eventually(t, "the scan waits", func() bool { return waiting() == 1 })
	cancel()
	testbed.Eventually(t, fmt.Sprint("the server ends the scan that gave ", <-ended), func() bool { return waiting() == 0 })
}

// A numberlessSession fails a KILL with a number, which ProxySQL would apply to a client of its own.
type numberlessSession struct {
	mysqlSession
	t *testing.T
}

func (s numberlessSession) ExecContext(ctx context.Context, sql string, args []driver.NamedValue) (driver.Result, error) {
	if regexp.MustCompile(`^KILL \D*\d+$`).MatchString(sql) {
		s.t.Errorf("sent %s", sql)
	}
	return s.mysqlSession.ExecContext(ctx, sql, args)
}

func TestTheServerFindsTheSessionToKill(t *testing.T) {
	t.Parallel()
	d := start(t, testbed.MySQL(t).URL, "", spec("p", "1", "SELECT 1")).Databases()[0]
	connect := func() *mysqlConn {
		c, err := d.pool.connect(t.Context(), d.Conf.Timeout)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.close)
		return c.(*mysqlConn)
	}
	killer, victim, bystander := connect(), connect(), connect()
	killer.session = numberlessSession{killer.session, t}
	kill := func() bool {
		gone, err := killer.kill(t.Context(), victim.name)
		if err != nil {
			t.Fatal(err)
		}
		return gone
	}
	testbed.Eventually(t, "the session is gone", kill)
	if !kill() { // now the lock's holder is NULL
		t.Error("the session is back")
	}
	for c, lives := range map[*mysqlConn]bool{killer: true, victim: false, bystander: true} {
		if err := c.ping(t.Context()); (err == nil) != lives {
			t.Errorf("want alive %t, got %v", lives, err)
		}
	}
}
