package faults_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// workload is the keys and the clients that use them.
type workload struct {
	*world
	keys    []*key
	pages   []*key // apart from keys, since whoever reads one must be ready to compute it
	pool    *sql.DB
	seed    uint64
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Few keys make for many races. Watched keys change slowly, so that a missed change stays wrong long enough to be told from lag.
var families = []struct {
	family        family
	keys, writers int
	pause         time.Duration
	write         func(*client, *key)
}{
	{product, 32, 4, 20 * time.Millisecond, (*client).commitAndDelete},
	{watched, 48, 1, 100 * time.Millisecond, func(c *client, k *key) { c.check.end(c.commit(k), applied, now()) }},
	{plain, 32, 4, 20 * time.Millisecond, (*client).set},
	{counter, 6, 3, 10 * time.Millisecond, (*client).increment},
	{fixed, 3, 0, 0, nil},
	{banner, 3, 0, 0, nil},
}

// newWorkload gives every key version 0.
func newWorkload(w *world, seed uint64) *workload {
	pool, err := sql.Open("pgx", w.db.URL)
	if err != nil {
		w.t.Fatal(err)
	}
	pool.SetMaxIdleConns(8)
	w.t.Cleanup(func() { pool.Close() })
	l := &workload{world: w, pool: pool, seed: seed}
	for _, f := range families {
		if f.family.loads() {
			w.db.Exec(fmt.Sprintf("INSERT INTO %s SELECT generate_series(1, %d), 0", f.family, f.keys))
		}
		for id := 1; id <= f.keys; id++ {
			k := &key{name: fmt.Sprintf("%s:%d", f.family, id), family: f.family, id: id, writes: []*write{{outcome: applied}}}
			switch l.keys = append(l.keys, k); {
			case k.isRanking():
				k.name = fmt.Sprint("ranking:", id)
			case k.isList():
				k.name = fmt.Sprint("list:", id)
				w.tellRedis("LPUSH", k.name, "0")
			case !f.family.loads():
				w.tellRedis("SET", k.name, "0")
			}
		}
	}
	for id := range pageCount {
		l.pages = append(l.pages, newPage(id))
	}
	return l
}

// start runs the clients until finish.
func (l *workload) start() {
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	repeat := func(pause time.Duration, step func(*client)) {
		l.seed++
		c := &client{workload: l, ctx: ctx, random: rand.New(rand.NewPCG(l.seed, 1))}
		l.running.Go(func() {
			defer c.hangUp()
			for ctx.Err() == nil {
				step(c)
				time.Sleep(time.Duration(c.random.Int64N(int64(2 * pause))))
			}
		})
	}
	rest := l.keys
	for _, f := range families {
		for writer := range f.writers {
			own := rest[writer*f.keys/f.writers : (writer+1)*f.keys/f.writers]
			repeat(f.pause, func(c *client) {
				// A second write races the load or the read that the first one caused.
				for k, times := own[c.random.IntN(len(own))], 1+c.random.IntN(2); times > 0; times-- {
					f.write(c, k)
					if c.random.IntN(2) == 0 {
						c.get(c.pickNode(), k)
					}
				}
			})
		}
		rest = rest[f.keys:]
	}
	for node := range nodeCount {
		repeat(2*time.Millisecond, func(c *client) { c.browse(node, 1) })
		repeat(4*time.Millisecond, func(c *client) { c.browse(node, 1+c.random.IntN(96)) })
		repeat(4*time.Millisecond, func(c *client) { c.browse(node, 1+c.random.IntN(96)) })
	}
	for writer := range pageWriters {
		repeat(60*time.Millisecond, func(c *client) { c.changePage(writer) })
	}
	for node := range nodeCount {
		from := net.IPv4(127, 0, 0, byte(1+node)) // nils are counted by address
		for range 2 {
			repeat(3*time.Millisecond, func(c *client) { c.from = from; c.fetch(c.hotPages(1 + c.random.IntN(3)/2*3)) })
		}
		repeat(6*time.Millisecond, func(c *client) { c.from = from; c.multiplex(node) })
	}
	repeat(4*time.Millisecond, (*client).readOffer)
	repeat(50*time.Millisecond, (*client).stampede)
	repeat(25*time.Millisecond, (*client).sampleBudget)
}

func (l *workload) finish() {
	l.stop()
	l.running.Wait()
}

// oneOf picks among commands that have the same effect, but take different paths.
func (c *client) oneOf(commands ...[]string) []string { return commands[c.random.IntN(len(commands))] }

func (c *client) deletion(k *key) []string {
	return c.oneOf([]string{"DEL", k.name}, []string{"UNLINK", k.name, "nothing"}, []string{"EVAL", "return redis.call('DEL', KEYS[1])", "1", k.name})
}

// nextVersion rises, and tells keys apart. One time in five it deletes the key.
func (c *client) nextVersion(k *key) int64 {
	if c.random.IntN(5) == 0 {
		return absent
	}
	return now().Microseconds()*100 + int64(k.id)
}

// commit inserts, updates or deletes the key's row. It never abandons a statement that could still run.
func (c *client) commit(k *key) *write {
	w := c.check.begin(k, c.nextVersion(k), 0, now())
	statement := fmt.Sprintf("INSERT INTO %s VALUES (%d, %d) ON CONFLICT (id) DO UPDATE SET version = excluded.version", k.family, k.id, w.version)
	if w.version == absent {
		statement = fmt.Sprintf("DELETE FROM %s WHERE id = %d", k.family, k.id)
	}
	for {
		if _, err := c.pool.Exec(statement); err == nil || c.ctx.Err() != nil {
			return w
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// commitAndDelete counts any answer to its DEL as enough: the nodes remember a delete that Redis did not take.
func (c *client) commitAndDelete(k *key) {
	w := c.commit(k)
	for answered := false; !answered && c.t.Context().Err() == nil; {
		c.write(k, c.deletion(k), func(reply resp.Value, _ outcome) {
			if answered = reply != nil; answered {
				c.check.end(w, applied, now())
			}
		})
	}
}

func (c *client) set(k *key) {
	version, ttl := c.nextVersion(k), time.Duration(0)
	value := strconv.FormatInt(version, 10)
	command := c.oneOf([]string{"SET", k.name, value}, []string{"MSET", k.name, value}, []string{"GETSET", k.name, value})
	switch {
	case version == absent:
		command = c.deletion(k)
	case k.isList():
		command = []string{"LPUSH", k.name, value}
	case c.random.IntN(2) == 0:
		ttl = time.Duration(20+c.random.IntN(400)) * time.Millisecond
		millis := strconv.FormatInt(ttl.Milliseconds(), 10)
		command = c.oneOf([]string{"SET", k.name, value, "PX", millis}, []string{"PSETEX", k.name, millis, value})
	}
	w := c.check.begin(k, version, ttl, now())
	c.write(k, command, func(_ resp.Value, o outcome) { c.check.end(w, o, now()) })
}

func (c *client) increment(k *key) {
	began := now()
	c.write(k, []string{"INCR", k.name}, func(reply resp.Value, o outcome) {
		var value int64
		if o == applied {
			value, _ = reply.Int()
		}
		c.check.incremented(k, span{began, now()}, o, value)
	})
}

// stampede asks every node at once for a new key. Its value is the time of its query, so two values are two queries.
func (c *client) stampede() {
	began := now()
	get := []string{"GET", fmt.Sprintf("crowd:%d", began)}
	var asked []int
	for node := range nodeCount {
		if c.connect(node) == nil && c.conns[node].TrySend(get...) == nil {
			asked = append(asked, node)
		} else {
			c.hangUpOn(node)
		}
	}
	values := map[string]bool{}
	for _, node := range asked {
		if reply, err := c.conns[node].TryReceive(testbed.Patience); err != nil {
			c.hangUpOn(node)
		} else if !reply.IsError() {
			values[reply.String()] = true
		}
	}
	during := span{began, now()}
	excused := len(values) == 0 || c.check.holds(viewsDiffer, anyNode, during) || c.check.holds(redisChanges, anyNode, during)
	c.check.observe(oneQuery, during, excused, len(values) == 1, "%s was loaded at %v", get[1], values)
}

func (c *client) sampleBudget() {
	began, running := now(), 0
	err := c.pool.QueryRow(`SELECT count(*) FROM pg_stat_activity
		WHERE state = 'active' AND query LIKE '%AS loaded%' AND pid <> pg_backend_pid()`).Scan(&running)
	c.check.observe(withinBudget, span{began, now()}, err != nil, running <= budget, "%d loads ran at once", running)
}
