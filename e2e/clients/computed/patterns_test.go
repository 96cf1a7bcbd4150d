//go:build clients

package computed_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// TestSuggestedLinesEndAStampede starts with nodes that know no pattern, and gives them only what they offer.
func TestSuggestedLinesEndAStampede(t *testing.T) {
	for _, f := range frameworks() {
		if !f.has("throttle") {
			continue
		}
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			r := &run{side: startSide(t, f, true, nil), t: t, scenario: "pages"}
			workers := r.workers(3 * readers)
			r.useTheRestOfTheCache(workers[:processes])
			others := r.keysInRedis()

			lines := r.followOffer(workers, "fetch", "pages:<id:int>", r.key(1), holders, "")
			if f.has("page") { // cache_page has two keys for a page, and each has its holders
				r.followOffer(workers, "page", "views.decorators.cache.<rest:text>", "views.decorators.cache.x", 2*holders, lines)
			}
			for _, key := range others {
				if r.isComputed(r.nodes[0], key) {
					t.Errorf("%s has become a computed key", key)
				}
			}
		})
	}
}

// followOffer makes stampedes until the nodes offer the pattern, which has the given key, and pastes its lines after those before.
func (r *run) followOffer(workers []*worker, op, pattern, key string, mostComputations int, pasted string) (lines string) {
	page := 1
	untilAStampede := func(what string, done func(computations int) bool) (computations int) {
		testbed.Eventually(r.t, what, func() bool { // a stalled machine can spoil any one
			page++
			before := len(r.db.all())
			together(workers, func(_ int, w *worker) { r.ask(w, r.db.taking(100*ms), op, r.key(page)) })
			computations = len(r.db.all()) - before
			return done(computations)
		})
		return computations
	}
	var offered []resp.Value
	before := untilAStampede("the nodes see a stampede", func(computations int) bool {
		offered = slices.DeleteFunc(r.nodes[0].Do("TIERCACHE", "PATTERNS").Elements(), func(p resp.Value) bool {
			r.t.Logf("%s: %s", p.Field("pattern"), p.Field("why_not"))
			return p.Field("computed").IsNull()
		})
		return computations > readers && len(offered) > 0
	})
	if len(offered) != 1 || offered[0].Field("pattern").String() != r.prefix+pattern {
		r.t.Fatalf("the nodes offer %q", offered)
	}

	lines = cmp.Or(pasted, "computed:\n") + strings.TrimPrefix(offered[0].Field("computed").String(), "computed:\n")
	for _, node := range r.nodes {
		node.Reload(r.config(nil) + lines)
		testbed.Eventually(r.t, "the node has the pattern", func() bool { return r.isComputed(node, r.prefix+key) })
	}
	after := untilAStampede("the stampede ends", func(computations int) bool { return computations > 0 && computations <= mostComputations })
	r.t.Logf("%d readers made %d computations, and %d with\n%s", len(workers), before, after, lines)
	return lines
}

// useTheRestOfTheCache has users with throttles, locks and sessions make a request through each process.
func (r *run) useTheRestOfTheCache(workers []*worker) {
	for user := 2; user < 12; user++ {
		session := "-"
		for _, w := range workers {
			replies := []reply{r.ask(w, nil, "throttle", fmt.Sprint("throttle:", user), "100"), r.ask(w, nil, "lock", fmt.Sprint("pages:", user, ":lock"))}
			if r.has("visit") {
				replies = append(replies, r.ask(w, nil, "visit", strconv.Itoa(user), session))
				session = replies[2].value
			}
			if failed := slices.IndexFunc(replies, func(got reply) bool { return got.err != nil }); failed >= 0 {
				r.t.Fatal(replies[failed].err)
			}
		}
	}
}

func (r *run) inDatabase(server testbed.Endpoint, command ...string) resp.Value {
	conn := server.Dial()
	defer conn.Close()
	conn.Do("SELECT", strconv.Itoa(r.framework.db))
	return conn.Do(command...)
}

func (r *run) keysInRedis() (keys []string) {
	for _, key := range r.inDatabase(r.redis.Endpoint, "KEYS", "*").Elements() {
		keys = append(keys, key.String())
	}
	if r.has("visit") && !strings.Contains(strings.Join(keys, " "), "session") {
		r.t.Fatalf("Redis has no session among %q", keys)
	}
	return keys
}

func (r *run) isComputed(node *testbed.Node, key string) bool {
	return strings.Contains(r.inDatabase(node.Endpoint, "TIERCACHE", "EXPLAIN", key).String(), "computed by the application")
}
