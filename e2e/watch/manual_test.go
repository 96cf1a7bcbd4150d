package watch_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"tiercache/internal/testbed"
)

// store is the shop of docs/shop.md, on three nodes.
type store struct {
	*shop
	config string
}

var (
	block      = regexp.MustCompile("(?s)```(?:sql|yaml)\n(.*?)```")
	advisedSQL = regexp.MustCompile(`(?:CREATE|ALTER) (?:PUBLICATION|TABLE)[^;]*;`)
)

const markLoader = "  mark:\n    key: mark\n    query: SELECT id, n FROM marks\n    ttl: 24h\n    watch: [{table: marks}]\n"

var currencies = []string{"eur", "usd", "yen"}

func onBothEngines(t *testing.T, test func(*testing.T, *testbed.Database)) {
	t.Parallel()
	for engine, database := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, database(t))
		})
	}
}

// newStore makes the tables, and does what check advises. edits are pairs of old and new text for the configuration.
func newStore(t *testing.T, db *testbed.Database, edits ...string) *store {
	t.Helper()
	page, err := os.ReadFile("../../docs/shop.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := block.FindAllStringSubmatch(string(page), -1)
	db.Exec(blocks[0][1] + "CREATE TABLE marks (id int PRIMARY KEY, n int); INSERT INTO marks VALUES (1, 0)")
	s := &store{shop: &shop{t: t, db: db, stream: testbed.StartProxy(t, db.Addr), redis: testbed.StartRedis(t)}}
	s.config = strings.NewReplacer(edits...).Replace(strings.NewReplacer(
		"${REDIS_URL}", s.redis.URL()+"\n  timeout: 2s",
		"${DATABASE_URL}", fmt.Sprintf("%s\n    watch_url: %s\n    timeout: 10s", db.URL, db.URLAt(s.stream.Addr)),
	).Replace(blocks[1][1])) + markLoader
	advice, _ := s.check()
	db.Exec(strings.Join(advisedSQL.FindAllString(advice, -1), "") + "SELECT 1")
	if advice, err := s.check(); err != nil || strings.Contains(advice, "note:") {
		t.Fatalf("check: %v\n%s", err, advice)
	}
	return s
}

func (s *store) check() (string, error) {
	file := filepath.Join(s.t.TempDir(), "shop.yaml")
	if err := os.WriteFile(file, []byte(s.config), 0o600); err != nil {
		s.t.Fatal(err)
	}
	out, err := exec.CommandContext(s.t.Context(), testbed.NodeBinary(s.t), "check", "--config", file).CombinedOutput()
	return string(out), err
}

// stock gives each of so many products a price in every currency.
func (s *store) stock(products int) {
	s.db.Exec(`INSERT INTO brands VALUES (0, 'acme'), (1, 'zenith'); INSERT INTO categories VALUES (0, 'tools'), (1, 'toys');
		INSERT INTO currencies VALUES ('eur', 'E'), ('usd', 'D'), ('yen', 'Y')`)
	s.db.Exec("INSERT INTO products SELECT seq, seq % 2, seq % 2, concat('p', seq), 0 FROM " + s.db.Series(products))
	s.db.Exec("INSERT INTO prices SELECT id, code, 100 FROM products, currencies")
}

// open returns once the nodes follow the database, and have nothing left to purge.
func (s *store) open() {
	s.nodes = testbed.StartCluster(s.t, 3, s.config)
	s.settle()
}

// settle waits until every change so far has been applied, and each node trusts Redis.
// The second mark is in a later batch than any of them.
func (s *store) settle() {
	s.t.Helper()
	s.follower()
	for range 2 {
		s.warm(s.running()[0], "mark")
		s.db.Exec("UPDATE marks SET n = n + 1")
		s.awaitPage("mark", fmt.Sprintf(`"n":%d}`, s.db.Int("SELECT n FROM marks")))
	}
	for _, n := range s.running() {
		n.WaitInfo("tiercache_pending_purges", "0")
	}
}

// answers is what a node says of every key.
func answers(from testbed.Endpoint, products int) []string {
	mget := []string{"MGET"}
	for id := range products + 1 {
		for _, currency := range currencies {
			mget = append(mget, fmt.Sprintf("page:%d:%s", id, currency))
		}
	}
	for i := range 9 {
		mget = append(mget, fmt.Sprintf("listing:%d:%d", i/3, i%3))
	}
	all := []string{from.Do("ZRANGE", "leaders", "0", "-1", "WITHSCORES").String()}
	for i, value := range from.Do(mget...).Elements() {
		all = append(all, mget[1+i]+" "+value.String())
	}
	return all
}

func randomChange(r *rand.Rand, products int) string {
	id, other, word, currency := 1+r.IntN(products), r.IntN(3), fmt.Sprintf("'w%d'", r.IntN(1000)), "'"+currencies[r.IntN(3)]+"'"
	replace := func(table, where, values string) string {
		statement := fmt.Sprintf("DELETE FROM %s WHERE %s", table, where)
		if r.IntN(5) > 0 {
			statement += fmt.Sprintf("; INSERT INTO %s VALUES (%s)", table, values)
		}
		return statement
	}
	changes := []string{
		fmt.Sprintf("UPDATE products SET name = %s WHERE id = %d", word, id),
		fmt.Sprintf("UPDATE products SET views = views + 1, category_id = %d WHERE id = %d", other, id),
		fmt.Sprintf("UPDATE products SET brand_id = %d WHERE id %% 7 = %d", other, id%7),
		"UPDATE products SET views = views + 1",
		replace("products", fmt.Sprint("id = ", id), fmt.Sprintf("%d, %d, %d, %s, 0", id, other, r.IntN(3), word)),
		replace("brands", fmt.Sprint("id = ", other), fmt.Sprint(other, ", ", word)),
		fmt.Sprintf("UPDATE brands SET name = %s WHERE id = %d", word, other),
		replace("categories", fmt.Sprint("id = ", other), fmt.Sprint(other, ", ", word)),
		replace("currencies", "code = "+currency, currency+", "+word),
		replace("prices", fmt.Sprintf("product_id = %d AND currency = %s", id, currency), fmt.Sprintf("%d, %s, %d", id, currency, r.IntN(1000))),
		fmt.Sprintf("UPDATE prices SET cents = cents + 1 WHERE product_id %% 5 = %d", other),
		replace("stock", fmt.Sprint("product_id = ", id), fmt.Sprint(id, ", ", r.IntN(9))),
		replace("scores", fmt.Sprint("player = ", id), fmt.Sprint(id, ", ", r.IntN(1000))),
	}
	return changes[r.IntN(len(changes))]
}

func TestTheManualsShopEndsUpEqualToItsQueries(t *testing.T) {
	const products, rounds, changes = 50, 12, 8
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		s := newStore(t, db, "    ttl: 24h", "    ttl: 24h\n    negative_ttl: 24h")
		s.stock(products)
		s.open()
		_, loaders, _ := strings.Cut(s.config, "timeout: 2s\n") // which ends the upstream
		oracle := testbed.StartNode(t, regexp.MustCompile(`(?m)^ *(watch:|- \{table|debounce).*\n`).ReplaceAllString(loaders, ""))
		purges, random := s.purges(), rand.New(rand.NewPCG(*firstSeed, 0))
		for round := range rounds {
			var readers sync.WaitGroup
			for _, n := range s.nodes {
				readers.Go(func() { answers(n.Endpoint, products) })
			}
			var made []string
			for range changes {
				made = append(made, randomChange(random, products))
				db.Exec(made[len(made)-1])
			}
			readers.Wait()
			oracle.Do("FLUSHALL")
			want := answers(oracle.Endpoint, products)
			for i, n := range s.nodes {
				testbed.Eventually(t, fmt.Sprintf("node %d agrees in round %d, after %q", i, round, made), func() bool {
					return slices.Equal(answers(n.Endpoint, products), want)
				})
			}
		}
		if purges = s.purges() - purges; purges > 0 {
			t.Errorf("%d purges", purges)
		}
	})
}
