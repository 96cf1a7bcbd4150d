package loader

import (
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tiercache/conf"
)

// Tables a, b and c each have these columns, and few enough values that joins often match.
var changedColumns = []string{"id", "x", "y", "z"}

const changedValues = 3

// Each of these has an equality that gives a narrow rule, or one that only seems to.
var changedQueries = []struct{ only, query string }{
	{"", `SELECT c.z FROM a JOIN b ON b.id = a.x JOIN c ON c.id = b.x WHERE a.id = :id`},
	{"", `SELECT b.y, c.y AS v FROM a LEFT JOIN b ON b.id = a.x LEFT JOIN c ON c.id = b.x AND c.z = :currency WHERE a.id = :id`},
	{"", `SELECT c.y FROM a, b, c WHERE a.id = :id AND b.x = a.x AND b.id = :currency AND c.id = b.y`},
	{"", `SELECT a.y FROM a LEFT JOIN b ON b.x = a.x WHERE a.id = :id AND b.id IS NULL`},
	{"", `SELECT a.y, b.y AS v FROM a LEFT JOIN b ON a.id = :id AND b.id = a.x`},
	{"", `SELECT a.y, b.y AS v FROM a RIGHT JOIN b ON a.id = :id AND b.id = :id AND b.x = a.x`},
	{"", `SELECT c.y FROM a LEFT JOIN (b JOIN c ON c.id = b.y) ON b.id = a.x WHERE a.id = :id`},
	{"", `SELECT a.y, c.z FROM a JOIN b USING (x) RIGHT JOIN c USING (x) WHERE x = :id`},
	{"", `SELECT r.y FROM a JOIN a q ON q.id = a.x JOIN a r ON r.id = q.x WHERE a.id = :id`},
	{"", `SELECT y FROM a WHERE id = :id AND NOT EXISTS (SELECT * FROM b WHERE b.id = a.x AND NOT EXISTS (SELECT 1 FROM c WHERE c.id = b.x))`},
	{"", `SELECT y FROM a WHERE id IN (SELECT x FROM b WHERE id = :id)`},
	{"", `SELECT y FROM a WHERE id = :id AND x IN (SELECT id FROM b WHERE y IN (SELECT id FROM c))`},
	{"", `SELECT y FROM a WHERE id = :id AND x NOT IN (SELECT id FROM b)`},
	{"", `SELECT y FROM a WHERE id = :id AND x IN (SELECT id FROM b) IS NULL`},
	{"", `SELECT y FROM a WHERE id IN (SELECT max(x) FROM b WHERE id = :id)`},
	{"", `SELECT (SELECT sum(z) FROM b WHERE b.x = a.x) FROM a WHERE id = :id`},
	{"", `SELECT n FROM a JOIN (SELECT b.x k, sum(c.y) AS n FROM b JOIN c ON c.id = b.id GROUP BY 1) t ON k = a.x WHERE a.id = :id`},
	{"", `SELECT n FROM (SELECT id, sum(y) OVER (PARTITION BY x) AS n FROM a) t WHERE id = :id`},
	{"", `SELECT x FROM (SELECT id, x FROM a ORDER BY x, id LIMIT 2) t WHERE id = :id`},
	{"", `SELECT y FROM a WHERE id = :id UNION ALL SELECT y FROM b WHERE x = :currency EXCEPT SELECT z FROM c WHERE id = :id`},
	{"", `WITH t (k, v) AS (SELECT id, x FROM a) SELECT q.v FROM t p JOIN t q ON q.k = p.v WHERE p.k = :id`},
	{"", `WITH RECURSIVE t AS (SELECT x FROM a WHERE id = :id UNION SELECT b.x FROM t JOIN b ON b.id = t.x) SELECT x FROM t`},
	{"", `SELECT c.y FROM ab JOIN c ON c.id = ab.y WHERE ab.id = :id`},
	{"postgres", `SELECT a.y, b.y AS v FROM a FULL JOIN b ON a.x = b.x WHERE a.id = :id`},
	{"postgres", `SELECT t.y FROM a LEFT JOIN LATERAL (SELECT y FROM b WHERE b.id = a.x ORDER BY y LIMIT 1) t ON true WHERE a.id = :id`},
	// MySQL 9.6 answers this one wrongly once c.y is NULL.
	{"postgres", `SELECT a.y, b.y AS v FROM a LEFT JOIN b ON a.x IN (SELECT x FROM c WHERE id = :id) AND b.id IN (SELECT y FROM c WHERE id = :id)`},
	{"postgres", `SELECT y FROM (SELECT DISTINCT ON (x) id, y FROM a ORDER BY x, id, y) t WHERE id = :id`},
}

type changedKey struct{ id, currency int }

// A changedRow has the text of each column, or NULL.
type changedRow map[string]string

// Random transactions must change no key that the suggested rules do not name, taking only updates of reported columns.
func TestReadsSuggestsRulesThatMissNoKey(t *testing.T) {
	eachWatchedEngine(t, func(t *testing.T, r readsRig) {
		random := rand.New(rand.NewPCG(1, 2))
		value := func() string {
			if random.IntN(12) == 0 {
				return "NULL"
			}
			return strconv.Itoa(random.IntN(changedValues))
		}
		names, tables := []string{"a", "b", "c"}, map[string][]changedRow{}
		const slots = 4
		for _, name := range names {
			r.Exec("CREATE TABLE " + name + " (slot int, id int, x int, y int, z int)")
			tables[name] = make([]changedRow, slots)
		}
		r.Exec("CREATE VIEW ab AS SELECT a.id, b.y FROM a LEFT JOIN b ON b.id = a.x")
		var loaders []*changedLoader
		for _, c := range changedQueries {
			if c.only == "" || c.only == r.Engine {
				loaders = append(loaders, newChangedLoader(t, r, c.query))
			}
		}
		for range 150 {
			var statements []string
			changes := map[string][][2]changedRow{}
			for range 1 + random.IntN(3) {
				name, slot := names[random.IntN(len(names))], random.IntN(slots)
				old := tables[name][slot]
				row := maps.Clone(old)
				switch {
				case old == nil:
					row = changedRow{"id": value(), "x": value(), "y": value(), "z": value()}
				case random.IntN(5) == 0:
					row = nil
				default:
					row[changedColumns[random.IntN(len(changedColumns))]] = value()
				}
				tables[name][slot], changes[name] = row, append(changes[name], [2]changedRow{old, row})
				statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE slot = %d", name, slot))
				if row != nil {
					statements = append(statements, fmt.Sprintf("INSERT INTO %s VALUES (%d, %s, %s, %s, %s)", name, slot, row["id"], row["x"], row["y"], row["z"]))
				}
			}
			r.Exec(strings.Join(statements, "; "))
			for _, l := range loaders {
				before := l.results
				l.load(t)
				for key, result := range l.results {
					if !slices.Equal(before[key], result) && !l.deletes(t, changes, key) {
						t.Fatalf("%s\n%s\nmisses %+v after %v", l.query, showReading(l.reading), key, changes)
					}
				}
			}
		}
	})
}

type changedLoader struct {
	readsRig
	query   string
	reading *Reading
	allKeys *sql.Stmt
	results map[changedKey][]string
}

func newChangedLoader(t *testing.T, r readsRig, query string) *changedLoader {
	l := &changedLoader{readsRig: r, query: query, reading: r.read(t, query)}
	currencies := 1
	if strings.Contains(query, ":currency") {
		currencies = changedValues
	}
	var branches []string
	for id := range changedValues {
		for currency := range currencies {
			key := changedRow{"id": strconv.Itoa(id), "currency": strconv.Itoa(currency)}
			branches = append(branches, fmt.Sprintf("SELECT %d, %d, k.* FROM (%s) k", id, currency, l.bind(query, key)))
		}
	}
	var err error
	if l.allKeys, err = r.DB.PrepareContext(t.Context(), strings.Join(branches, " UNION ALL ")); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	t.Cleanup(func() { l.allKeys.Close() })
	l.load(t)
	return l
}

func (l *changedLoader) bind(query string, row changedRow) string {
	t, _ := parseTemplate(conf.Engine(l.Engine), query)
	for i, name := range t.names {
		t.parts[i] += row[name]
	}
	return strings.Join(t.parts, "")
}

func (l *changedLoader) load(t *testing.T) {
	results := map[changedKey][]string{}
	for key := range l.results { // so that a key which has lost its rows is compared too
		results[key] = nil
	}
	rows, err := l.allKeys.QueryContext(t.Context())
	_, all := scanTexts(t, rows, err)
	for _, row := range all {
		key := changedKey{int(row[0][0] - '0'), int(row[1][0] - '0')}
		results[key] = append(results[key], fmt.Sprint(row))
		slices.Sort(results[key])
	}
	l.results = results
}

// deletes does as watch would with the suggested rules.
func (l *changedLoader) deletes(t *testing.T, changes map[string][][2]changedRow, key changedKey) bool {
	want := changedRow{"id": strconv.Itoa(key.id), "currency": strconv.Itoa(key.currency)}
	for _, table := range l.reading.Tables {
		for _, change := range changes[table.Name] {
			old, row := change[0], change[1]
			if old != nil && row != nil && !table.AllColumns && !slices.ContainsFunc(table.Columns, func(c string) bool { return old[c] != row[c] }) {
				continue
			}
			for _, rule := range table.Rules {
				if l.names(t, rule, old, want) || l.names(t, rule, row, want) {
					return true
				}
			}
		}
	}
	return false
}

func (l *changedLoader) names(t *testing.T, rule conf.Watch, row, key changedRow) bool {
	if row == nil {
		return false
	}
	params, found := slices.Collect(maps.Keys(rule.Params)), [][]string{nil}
	for _, param := range params {
		found[0] = append(found[0], row[rule.Params[param]])
	}
	if rule.Keys != "" {
		rows, err := l.DB.QueryContext(t.Context(), l.bind(rule.Keys, row))
		params, found = scanTexts(t, rows, err)
	}
	return slices.ContainsFunc(found, func(values []string) bool {
		return slices.EqualFunc(params, values, func(param, value string) bool { return key[param] == value })
	})
}

func scanTexts(t *testing.T, rows *sql.Rows, err error) (names []string, all [][]string) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	names, _ = rows.Columns() // it fails only once they are closed
	for rows.Next() {
		cells, texts := make([]any, len(names)), make([]string, len(names))
		for i := range cells {
			cells[i] = new(sql.NullString)
		}
		if err := rows.Scan(cells...); err != nil {
			t.Fatal(err)
		}
		for i, cell := range cells {
			texts[i] = cell.(*sql.NullString).String
		}
		all = append(all, texts)
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
	return names, all
}
