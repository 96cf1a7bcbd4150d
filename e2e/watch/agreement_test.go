package watch_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestNodeAgreesWithTheQuery")
	seeds     = flag.Uint64("seeds", 1, "how many seeds it tries")
)

// TestNodeAgreesWithTheQuery changes random tables at random. For every way of
// spelling a key, the node must end up answering as the query does, or refuse
// that spelling; and it must serve each row under some key.
func TestNodeAgreesWithTheQuery(t *testing.T) {
	t.Parallel()
	for name, e := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					w := newWorld(t, e, rand.New(rand.NewPCG(seed, 0)))
					w.agree("the start")
					for round := range 4 {
						for _, table := range w.tables {
							for range 1 + w.random.IntN(3) {
								w.change(table)
							}
						}
						w.agree(fmt.Sprint("round ", round))
					}
				})
			}
		})
	}
}

// A table has the columns id, k and v. Its loader lists the v of each row with a given k, and no two rows ever share a v.
type table struct {
	keyColumn
	name      string
	values    []string
	spellings []string
	truth     map[string]answer // by spelling
}

type answer struct {
	versions []int
	err      error
}

type world struct {
	t       *testing.T
	random  *rand.Rand
	db      *testbed.Database
	node    *testbed.Node
	tables  []*table
	version int
}

func newWorld(t *testing.T, e engine, random *rand.Rand) *world {
	t.Helper()
	w := &world{t: t, random: random, db: e.open(t)}
	if e.setUp != "" {
		w.db.Exec(e.setUp)
	}
	config := fmt.Sprintf("upstream: {url: %q, timeout: 5s}\nl1: {max_age: 1h}\ndatabases: {main: {url: %q, timeout: 20s}}\nloaders:\n",
		testbed.StartRedis(t).URL(), w.db.URL)
	for i, column := range e.columns(random) {
		table := w.createTable(fmt.Sprint("t", i), column)
		w.tables = append(w.tables, table)
		config += w.loader(table)
	}
	w.node = testbed.StartNode(t, config)
	testbed.Eventually(t, "the stream, the filters and the warm-ups have started", func() bool {
		reply, err := http.Get("http://" + w.node.Admin + "/readyz") //nolint:noctx // the node is local
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
	return w
}

func (w *world) createTable(name string, column keyColumn) *table {
	table := &table{keyColumn: column, name: name}
	w.db.Exec(fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, k %s, v int)", name, column.sqlType))
	if w.db.Engine == "postgres" {
		w.db.Exec("ALTER TABLE " + name + " REPLICA IDENTITY FULL")
	}
	for range 6 {
		value, spellings := column.draw(w.random)
		table.values, table.spellings = append(table.values, value), append(table.spellings, spellings...)
	}
	slices.Sort(table.spellings)
	table.spellings = slices.Compact(table.spellings)
	for range 4 {
		w.insert(table)
	}
	return table
}

// Nothing expires, and the filter is trusted, so nothing mends a mistake.
func (w *world) loader(table *table) string {
	text := fmt.Sprintf(`  %[1]s:
    key: %[1]s:<k:%[2]s>
    query: SELECT v FROM %[1]s WHERE k = :k ORDER BY v
    format: rows
    ttl: 1h
    negative_ttl: 1h
    bloom: {keys: SELECT k FROM %[1]s, verify_rate: 0}
    warm: {keys: SELECT k FROM %[1]s}
`, table.name, table.param)
	if table.param == "text" {
		text += "    params: {k: {regex: '.+'}}\n"
	}
	if w.db.Engine != "sqlite" {
		text += fmt.Sprintf("    watch: [{table: %s, params: {k: k}}]\n", table.name)
	}
	return text
}

func (w *world) literal(table *table) string {
	if w.random.IntN(10) == 0 {
		return "NULL"
	}
	return "'" + pick(w.random, table.values...) + "'"
}

func (w *world) insert(table *table) {
	w.version++
	w.db.Exec(fmt.Sprintf("INSERT INTO %s VALUES (%d, %s, %[2]d)", table.name, w.version, w.literal(table)))
}

func (w *world) change(table *table) {
	w.version++
	// One row, or none in an empty table.
	where := fmt.Sprintf(" WHERE id = %d", w.db.Int(fmt.Sprintf(
		"SELECT coalesce((SELECT id FROM %s ORDER BY id * %d %% 101, id LIMIT 1), 0)", table.name, 1+w.random.IntN(100))))
	switch w.random.IntN(4) {
	case 0:
		w.insert(table)
	case 1:
		w.db.Exec("DELETE FROM " + table.name + where)
	case 2:
		w.db.Exec(fmt.Sprintf("UPDATE %s SET v = %d", table.name, w.version) + where)
	default:
		w.db.Exec(fmt.Sprintf("UPDATE %s SET k = %s", table.name, w.literal(table)) + where)
	}
}

// query runs the loader's query directly.
func (w *world) query(table *table, spelling string) (a answer) {
	operand := "'" + spelling + "'"
	if table.param == "int" {
		operand = spelling
	}
	rows, err := w.db.DB.QueryContext(w.t.Context(), fmt.Sprintf("SELECT v FROM %s WHERE k = %s ORDER BY v", table.name, operand))
	if err != nil {
		return answer{err: err}
	}
	defer rows.Close()
	for rows.Next() {
		var v int
		if err := rows.Scan(&v); err != nil {
			w.t.Fatal(err)
		}
		a.versions = append(a.versions, v)
	}
	a.err = rows.Err()
	return a
}

// agree also leaves every key cached, for the next round to outdate.
func (w *world) agree(after string) {
	w.t.Helper()
	for _, table := range w.tables {
		before := table.truth
		table.truth = map[string]answer{}
		for _, spelling := range table.spellings {
			table.truth[spelling] = w.query(table, spelling)
			// SQLite has no stream, so the application deletes what it has changed.
			if w.db.Engine == "sqlite" && before != nil && !slices.Equal(before[spelling].versions, table.truth[spelling].versions) {
				w.node.Do("DEL", table.name+":"+spelling)
			}
		}
	}
	conn := w.node.Dial()
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(20 * time.Millisecond) {
		var faults []string
		for _, table := range w.tables {
			faults = append(faults, table.disagreements(conn)...)
		}
		if len(faults) == 0 {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("after %s:\n%s", after, strings.Join(faults, "\n"))
		}
	}
}

func (table *table) disagreements(conn *testbed.Conn) (faults []string) {
	fault := func(spelling, what string) {
		want := table.truth[spelling]
		faults = append(faults, fmt.Sprintf("%s, a %s by %s: %s; the query gives %v (error: %v)",
			strconv.Quote(table.name+":"+spelling), table.sqlType, table.param, what, want.versions, want.err))
	}
	for _, spelling := range table.spellings {
		conn.Send("GET", table.name+":"+spelling)
	}
	var served []int
	refused := map[string]string{}
	for _, spelling := range table.spellings {
		reply, want := conn.Receive(), table.truth[spelling]
		switch got, ok := versionsIn(reply); {
		case ok && slices.Equal(got, want.versions):
			served = append(served, got...)
		case reply.IsError() && want.err != nil:
		case reply.IsError() && strings.Contains(reply.String(), "spelling"):
			refused[spelling] = reply.String()
		default:
			fault(spelling, "the node gives "+reply.String())
		}
	}
	for spelling, reason := range refused {
		if slices.ContainsFunc(table.truth[spelling].versions, func(v int) bool { return !slices.Contains(served, v) }) {
			fault(spelling, "no spelling is served: "+reason)
		}
	}
	return faults
}

func versionsIn(reply resp.Value) (versions []int, ok bool) {
	var rows []struct {
		V int `json:"v"`
	}
	if reply.IsError() || json.Unmarshal(reply.Bytes(), &rows) != nil {
		return nil, false
	}
	for _, row := range rows {
		versions = append(versions, row.V)
	}
	return versions, true
}
