package testbed

import (
	"bufio"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func silent(t *testing.T, c *Conn) {
	t.Helper()
	if reply, err := c.TryReceive(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %q, %v; want silence", []byte(reply), err)
	}
}

func TestRedisFreezesDiesAndRestarts(t *testing.T) {
	t.Parallel()
	r := StartRedis(t, Password("p w"), TLS(NewCerts(t)))
	want(t, "SET", r.Client().Set(t.Context(), "k", "v", 0).Err(), nil)
	want(t, "SET calls", r.Calls("SET"), 1)
	c := r.Dial()
	r.Freeze()
	c.Send("GET", "k")
	silent(t, c)
	r.Thaw()
	want(t, "reply", string(c.Receive()), "$1\r\nv\r\n")
	r.Restart()
	want(t, "gone after a restart", r.Do("GET", "k").IsNull(), true)
	want(t, "exit code", r.Stop(), 0)
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, Password("secret"))
	want(t, "new master", s.Failover(), s.Replica)
	want(t, "promoted", s.Replica.IsMaster(), true)
}

func TestRedisClusterServesEachKeyOnOneMaster(t *testing.T) {
	t.Parallel()
	c := StartRedisCluster(t, 3, 1)
	want(t, "master of slot 15495", c.MasterOf("a"), c.Masters[2])
	want(t, "elsewhere", c.Masters[0].Do("GET", "a").Code(), "MOVED")
}

func TestDatabasesCountExecutionsAndSurviveAKill(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(TB, ...Option) *Database{"postgres": StartPostgres, "mariadb": StartMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			d.Exec("CREATE TABLE items (id int); INSERT INTO items VALUES (7)")
			var user *sql.DB
			query := "SELECT id FROM items WHERE id = "
			if d.Engine == "postgres" {
				user, query = openSQL(t, "pgx", StartPgBouncer(t, d).URL+"&default_query_exec_mode=exec"), query+"$1"
			} else {
				user, query = openSQL(t, "mysql", fmt.Sprintf("%s:%s@tcp(%s)/%[1]s", d.Name, DatabasePassword, d.Addr)), query+"?"
			}
			for range 3 {
				want(t, "query", user.QueryRow(query, 7).Scan(new(int)), nil)
			}
			want(t, "executions", d.Executions("FROM items WHERE"), 3)
			d.Kill()
			want(t, "reachable", d.DB.Ping() == nil, false)
			d.Restart()
			want(t, "row", d.Int("SELECT id FROM items"), 7)
		})
	}
}

func TestEachDatabaseStartsEmpty(t *testing.T) {
	t.Parallel()
	for _, create := range []func(TB) *Database{Postgres, Postgres, MariaDB, MariaDB, SQLite} {
		d := create(t)
		d.Exec("CREATE TABLE items (id int); INSERT INTO items VALUES (1)")
		want(t, d.Engine+" rows", d.Int("SELECT count(*) FROM items"), 1)
	}
}

func TestProxyHoldsDelaysAndCuts(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	p := StartProxy(t, r.Addr)
	a, b := Dial(t, p.Addr), Dial(t, p.Addr)

	h := p.HoldOn(ToServer, "marked")
	a.SendRaw("PING\r\nSET mar")
	a.Receive()
	a.SendRaw("ked 1\r\n")
	h.Wait()
	want(t, "another connection", b.Do("EXISTS", "marked").String(), "0")
	h.Release()
	want(t, "released", a.Receive().String(), "OK")

	p.Delay(Both, 10*time.Millisecond)
	began := time.Now()
	a.Do("PING")
	want(t, "delayed both ways", time.Since(began) >= 20*time.Millisecond, true)

	h = p.Hold(ToClient)
	a.Send("INCR", "marked")
	h.Wait()
	silent(t, a)
	p.Cut()
	_, err := a.TryReceive(Patience)
	want(t, "after the cut", err, io.EOF)
	want(t, "refused", accepts(p.Addr) != nil, true)
	h.Release()
	p.Heal()
	want(t, "applied with its reply lost", Dial(t, p.Addr).Do("GET", "marked").String(), "2")
}

// fatal records the failure that it is given.
type fatal struct {
	*testing.T
	message string
}

func (f *fatal) Fatalf(format string, args ...any) { f.message = fmt.Sprintf(format, args...) }

func TestARaceReportInALogFailsTheTest(t *testing.T) {
	f := new(fatal)
	t.Run("server", func(t *testing.T) {
		f.T = t
		writeFile(t, StartRedis(f).log, "WARNING: DATA RACE\n")
	})
	want(t, "reported", strings.Contains(f.message, "data race"), true)
}

func TestServersDieWithTheProcessThatStartedThem(t *testing.T) {
	t.Parallel()
	if os.Getenv("TESTBED_VICTIM") != "" {
		StartRedis(t).Kill() // the reaper's list has to survive a removal
		r := StartRedis(t)
		r.Freeze()
		fmt.Println(r.PID(), r.Port)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "TESTBED_VICTIM=1")
	_, err := victim.StdinPipe()
	check(t, err)
	out, err := victim.StdoutPipe()
	check(t, err)
	check(t, victim.Start())
	var pid, port int
	_, err = fmt.Fscan(bufio.NewReader(out), &pid, &port)
	check(t, err)

	FreeAddr(t) // opens the lock file
	want(t, "another process's port can be locked", lockPort(port, syscall.F_WRLCK) == nil, false)

	check(t, victim.Process.Kill())
	_ = victim.Wait()
	Eventually(t, "the frozen Redis is gone", func() bool {
		status, alive := processTable(t)[pid]
		return !alive || status.state[0] == 'Z'
	})
}
