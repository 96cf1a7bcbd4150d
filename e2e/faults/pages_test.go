package faults_test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// The clients of computed keys. Each nil gets at most one SET, since the nodes count them.

const (
	// Interest moves through the pages, so each rests for longer than a lease. A nil whose SET was lost
	// is counted until then, and would otherwise have nearly all of the page's later SETs discarded.
	pageCount   = 24
	hotCount    = 8
	hotShift    = 200 * time.Millisecond
	pageWriters = 2
	// giveUpAfter counts from the read, and leaves the rest of the lease for the SET's way.
	giveUpAfter = lease / 2
	longTTL     = 20 * time.Second
)

func newPage(id int) *key {
	return &key{name: fmt.Sprintf("%s:%d", page, id), family: page, id: id, writes: []*write{{outcome: applied}}}
}

// slides reports a page whose readers extend its TTL, which therefore is not checked.
func (k *key) slides() bool { return k.id%3 == 2 }

func (c *client) hotPages(n int) (pages []*key) {
	for range n {
		pages = append(pages, c.pages[(int(now()/hotShift)+c.random.IntN(hotCount))%pageCount])
	}
	return pages
}

// computation is the time from a nil to its SET.
type computation struct {
	key    *key
	source *write
	missed read
	ready  moment
}

// request is a command, or a transaction. done gets its last reply, or nil if there is none.
type request struct {
	commands [][]string
	done     func(reply resp.Value, during span)
}

// exchange sends the requests in one pipeline.
func (c *client) exchange(node int, requests []request) {
	var commands [][]string
	for _, r := range requests {
		commands = append(commands, r.commands...)
	}
	began, first := now(), 0
	if c.conns[node] == nil {
		c.heard[node] = began
	}
	c.pipeline(node, commands, func(i int, reply resp.Value, err error) {
		r := requests[0]
		if err == nil && i < first+len(r.commands)-1 {
			return
		}
		a := answer{read: read{span: span{began, now()}, node: node}, command: r.commands[min(1, len(r.commands)-1)]}
		if err != nil { // the connection may have been to a process that has since been replaced
			a.began, a.hungUp, a.failure = c.heard[node], true, err.Error()
		} else if c.heard[node] = a.ended; reply.IsError() {
			a.failure = reply.String()
		}
		c.check.answered(a)
		r.done(reply, span{began, a.ended})
		requests, first = requests[1:], i+1
	})
	for _, r := range requests {
		r.done(nil, span{began, now()})
	}
}

// lookUp reads the pages, and begins to compute those that are nil.
func (c *client) lookUp(node int, pages []*key) request {
	r := request{commands: [][]string{{"MGET"}}}
	for _, k := range pages {
		r.commands[0] = append(r.commands[0], k.name)
	}
	switch k := pages[0]; {
	case len(pages) > 1:
	case k.slides() && c.random.IntN(2) == 0:
		r.commands[0] = []string{"GETEX", k.name, "PX", "500"}
	default:
		r.commands[0][0] = []string{"GET", "GET", "GET", "MGET", "GETEX"}[c.random.IntN(5)]
	}
	r.done = func(reply resp.Value, during span) {
		if reply == nil || reply.IsError() {
			return
		}
		values := []resp.Value{reply}
		if r.commands[0][0] == "MGET" {
			values = reply.Elements()
		}
		for i, k := range pages {
			seen := read{span: during, node: node}
			if c.check.readPage(k, seen, values[i]); values[i].IsNull() {
				takes := time.Duration(2+c.random.IntN(50)) * time.Millisecond
				c.computing = append(c.computing, &computation{key: k, source: c.check.current(k), missed: seen, ready: now() + takes})
			}
		}
	}
	return r
}

// store sets what has been computed by now. The node must be connected, or the SETs could be late.
func (c *client) store(node int) (requests []request) {
	var ready []*computation
	c.computing = slices.DeleteFunc(c.computing, func(p *computation) bool {
		ends := p.ready <= now()
		if ends && now() < p.missed.began+giveUpAfter {
			ready = append(ready, p)
		}
		return ends
	})
	for len(ready) > 0 {
		n := 1
		if len(ready) > 1 && ready[0].key != ready[1].key && c.random.IntN(3) == 0 {
			n = 2
		}
		requests, ready = append(requests, c.setPages(node, ready[:n])), ready[n:]
	}
	return requests
}

func (c *client) setPages(node int, computed []*computation) request {
	// A short TTL ends while its page is hot, which brings an early refresh.
	ttl := time.Duration(60+c.random.IntN(400)) * time.Millisecond
	form := []string{"SET", "SET", "NX", "NX", "PSETEX", "SETEX", "MSET", "MSET and PEXPIRE"}[c.random.IntN(8)]
	if len(computed) > 1 {
		form = []string{"MSET", "MSET and PEXPIRE"}[c.random.IntN(2)]
	}
	switch {
	case form == "MSET":
		ttl = 0
	case c.random.IntN(3) == 0:
		ttl = longTTL
	case form == "SETEX":
		ttl = time.Second
	}
	var (
		fills    []*fill
		expiries [][]string
	)
	mset, millis := []string{"MSET"}, strconv.FormatInt(ttl.Milliseconds(), 10)
	for _, p := range computed {
		f := &fill{write: write{span: span{now(), never}, ttl: ttl, node: node}, missed: p.missed, form: form}
		fills, mset = append(fills, f), append(mset, p.key.name, c.check.beginFill(p.key, p.source, f))
		expiries = append(expiries, []string{"PEXPIRE", p.key.name, millis})
	}
	name, value := mset[1], mset[2]
	commands := map[string][][]string{
		"SET":              {{"SET", name, value, "PX", millis}},
		"NX":               {{"SET", name, value, "NX", "PX", millis}},
		"PSETEX":           {{"PSETEX", name, millis, value}},
		"SETEX":            {{"SETEX", name, strconv.Itoa(int(ttl.Seconds())), value}},
		"MSET":             {mset},
		"MSET and PEXPIRE": append([][]string{mset}, expiries...),
	}[form]
	if len(commands) > 1 || c.random.IntN(6) == 0 {
		commands = slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"EXEC"}})
	}
	return request{commands: commands, done: func(reply resp.Value, during span) {
		for _, f := range fills {
			c.check.end(&f.write, outcomeOf(reply), during.ended)
		}
	}}
}

// outcomeOf takes an NX that has lost for applied: it may yet replace the value that an early nil hid.
func outcomeOf(reply resp.Value) outcome {
	switch {
	case reply == nil:
		return unknown
	case reply.IsError():
		return refused
	}
	return applied
}

// fetch is cache-aside on a pool of connections: the read and each SET go through any node.
func (c *client) fetch(pages []*key) {
	node := c.pickNode()
	c.exchange(node, []request{c.lookUp(node, pages)})
	for len(c.computing) > 0 {
		time.Sleep(c.computing[0].ready - now())
		if node = c.pickNode(); c.connect(node) == nil {
			c.exchange(node, c.store(node))
		}
	}
}

// multiplex is many callers on one connection, whose reads and SETs share its pipelines.
func (c *client) multiplex(node int) {
	if c.connect(node) != nil {
		return
	}
	requests := c.store(node)
	for range 1 + c.random.IntN(4) {
		requests = append(requests, c.lookUp(node, c.hotPages(1+c.random.IntN(4)/3)))
	}
	c.random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	c.exchange(node, requests)
}

// changePage raises the version of one of the writer's pages, and sends DEL until that is acknowledged.
func (c *client) changePage(writer int) {
	k := c.hotPages(1)[0]
	k = c.pages[k.id-k.id%pageWriters+writer]
	// A second change races the computation that the first one caused.
	for times := 1 + c.random.IntN(2); times > 0; times-- {
		w := c.check.begin(k, now().Microseconds()*100+int64(k.id), 0, now())
		for acknowledged := false; !acknowledged && c.t.Context().Err() == nil; {
			node := c.pickNode()
			c.exchange(node, []request{{
				commands: [][]string{c.oneOf([]string{"DEL", k.name}, []string{"UNLINK", k.name})},
				done: func(reply resp.Value, during span) {
					if acknowledged = outcomeOf(reply) == applied; acknowledged {
						c.check.deleted(w, node, during.ended)
					}
				},
			}})
			time.Sleep(time.Duration(c.random.IntN(20)) * time.Millisecond)
		}
	}
	c.fetch([]*key{k})
}

// checkPages wants nil or the last version of every page, from each of the tiers.
func (l *workload) checkPages(tiers map[string]*testbed.Conn) {
	mget := []string{"MGET"}
	for _, k := range l.pages {
		mget = append(mget, k.name)
	}
	for name, conn := range tiers {
		reply := conn.Do(mget...)
		if reply.IsError() {
			l.t.Errorf("at the end, %s answers %q for the pages", name, reply)
			continue
		}
		for i, value := range reply.Elements() {
			k := l.pages[i]
			if version, _ := parsePage(value); !value.IsNull() && version != l.check.current(k).version && !l.check.wentUnchecked(k, version) {
				l.t.Errorf("at the end, %s has %q for %s, want version %d", name, value, k.name, l.check.current(k).version)
			}
		}
	}
}

// addUpCounts adds what the nodes have counted since the last call. A restart loses some, so the sums are low if anything.
func (w *world) addUpCounts() {
	for _, n := range w.nodes {
		info, counted := n.Info(), map[string]int{}
		for field, sum := range map[string]*int{
			"computed_discarded": &w.discarded, "computed_fills_in_memory": &w.inMemory, "computed_early_leases": &w.earlyNils,
			"answers_peer": &w.borrowed, "copies_adopted": &w.adopted,
		} {
			counted[field], _ = strconv.Atoi(info["tiercache_"+field])
			if *sum += counted[field]; counted[field] >= n.counted[field] {
				*sum -= n.counted[field]
			}
		}
		n.counted = counted
	}
}

// checkPagesWereTested fails a run that put the promises of computed keys to too few tests. Nils do not count.
func (s *schedule) checkPagesWereTested() {
	seconds, outages := int(soak.Seconds()), 0
	for _, f := range redisFaults {
		if *soak >= longRun && slices.Contains(f.conditions, redisAway) { // a short run's only outage may be over at once
			outages += s.injected[f.name]
		}
	}
	for _, count := range []struct {
		what       string
		got, least int
	}{
		{"computed values were checked", s.check.tallies[noStaleSet].checked, 20 * seconds},
		{"SETs were discarded", s.discarded, seconds},
		{"SETs were kept in memory", s.inMemory, outages},
		{"early refreshes began", s.earlyNils, seconds / 4},
	} {
		if count.got < count.least {
			s.t.Errorf("only %d %s, want %d", count.got, count.what, count.least)
		}
	}
}
