package regions_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// Three lone nodes: eu and us with a Redis, and asia with none. Only eu has watch, and only asia lacks the pattern note.
func TestThreeRegions(t *testing.T) {
	t.Parallel()
	db := prices(t, 100)
	db.Exec("CREATE TABLE watched (id int PRIMARY KEY, n int); INSERT INTO watched VALUES (1, 10), (2, 10), (3, 10); CREATE PUBLICATION tiercache FOR TABLE watched")
	eu, us, asia := newRegion(t, "eu", 1, db), newRegion(t, "us", 1, db), newRegion(t, "asia", 1, db)
	const note = "  note: {key: \"note:<id:int>\", settle: 0s}\n"
	const settle = 300 * time.Millisecond
	watched := func(fields string, settle time.Duration) string {
		return fmt.Sprintf("  seen: {key: \"seen:<id:int>\", settle: 0s%s}\n  label: {key: \"label:<id:int>:<lang:text>\", settle: %v%[1]s}\n", fields, settle)
	}
	eu.extra = note + watched(", watch: [{table: watched, params: {id: id}}]", 0)
	us.extra, asia.extra, asia.redis = note+watched("", settle), watched("", 0), nil
	connect(t, eu, us, asia)
	eu.flush(t)

	id := 0
	for _, c := range []struct {
		from     *region
		commands string
	}{
		{eu, "DEL K"}, {eu, "UNLINK plain K"}, {eu, "GETDEL K"}, {eu, "SET K 99"}, {eu, "MSET plain 1 K 99"}, {eu, "EXPIRE K 1"},
		{eu, "GETEX K PXAT 1"}, {eu, "EVAL return(1) 1 K"}, {eu, "MULTI; SET plain 1; DEL K; EXEC"}, {eu, "SET plain 1; COPY plain K"},
		{eu, "TIERCACHE PURGE K"}, {eu, "TIERCACHE PURGE pri*"}, {eu, "FLUSHDB"}, {eu, "SELECT 3; FLUSHALL"},
		{asia, "DEL K"}, {asia, "SET K 99"}, {asia, "FLUSHDB"}, {asia, "TIERCACHE PURGE *"},
	} {
		id++
		key := shop.Key("price", id)
		for _, other := range c.from.others {
			other.want(t, "10", "GET", key)
		}
		db.Exec("UPDATE price SET n = 12 WHERE id = $1", id)
		run(t, c.from.nodes[0], strings.Split(strings.ReplaceAll(c.commands, " K", " "+key), "; ")...)
		c.from.flush(t)
		for _, other := range c.from.others {
			if got := shop.Text(shop.Do(t, other.nodes[0], "GET", key)); got != "12" {
				t.Errorf("after %s in %s, %s has %s", c.commands, c.from.name, other.name, got)
			}
		}
	}
	for _, r := range []*region{eu, us} {
		r.nodes[0].WaitInfo("tiercache_pending_purges", "0")
	}

	t.Run("reads and fills are no news", func(t *testing.T) {
		for _, c := range []struct {
			from     *region
			commands string
		}{
			{eu, "GET price:50; GETEX price:50 EX 100; COPY price:50 plain2; SET plain 1; DEL plain; SELECT 3; FLUSHDB"},
			{eu, "GET page:a; SET page:a 1"},
			{eu, "GET page:b; GET page:b; SET page:b 1; SETEX page:b 100 2"},
			{eu, "GET page:c; SET page:c 1; EXPIRE page:c 100; GETEX page:c EX 100"},
			{eu, "GET page:d; MULTI; MSET page:d 1; EXPIRE page:d 100; EXEC"},
			{eu, "SET page:lock 1 NX"},
			{eu, "GET page:f; SET page:f 1 EX 100; GET page:f; EXPIRE page:f 100; PERSIST page:f; GET price:50; PEXPIRE price:50 100000"},
			{eu, "GET page:g; SET page:g 1; EXPIRE page:g 5"},
			{asia, "GET page:a; SET page:a 1; GET price:50; GETEX price:50 EX 100"},
		} {
			before := c.from.flush(t)
			if run(t, c.from.nodes[0], strings.Split(c.commands, "; ")...); c.from.flush(t) != before {
				t.Errorf("%s in %s was sent", c.commands, c.from.name)
			}
		}
	})

	t.Run("a discarded fill is no news", func(t *testing.T) {
		before := eu.flush(t)
		run(t, eu.nodes[0], "GET page:e")
		run(t, us.nodes[0], "DEL page:e")
		us.flush(t)
		run(t, eu.nodes[0], "SET page:e 1")
		if shop.Want(t, eu.redis, "0", "EXISTS", "page:e"); eu.flush(t) != before {
			t.Error("it was sent")
		}
	})

	t.Run("a SET after its lease is news once", func(t *testing.T) {
		setLate := func(r *region) {
			r.want(t, shop.Nil, "GET", "slow:e")
			testbed.Eventually(t, "the lease has run out", func() bool {
				return strings.HasPrefix(shop.Explain(t, r.nodes[0], "slow:e", "leases"), "0 unanswered")
			})
			run(t, r.nodes[0], "SET slow:e 1")
			r.flush(t)
		}
		for _, r := range []*region{eu, us, eu} { // each of the first two deletes the other's value
			setLate(r)
		}
		us.want(t, "1", "EXISTS", "slow:e")
		eu.want(t, "1", "EXISTS", "slow:e")
	})

	t.Run("a write of a computed key is a delete", func(t *testing.T) {
		for i, write := range []string{"SET K 2", "DEL K", "PEXPIRE K 5000", "APPEND K 2"} {
			key := "page:w" + strconv.Itoa(i)
			for _, r := range []*region{eu, us, asia} {
				run(t, r.nodes[0], "GET "+key, "SET "+key+" 1 EX 1000")
			}
			us.want(t, "1", "EXISTS", key)
			run(t, eu.nodes[0], strings.Replace(write, " K", " "+key, 1))
			eu.flush(t)
			us.want(t, "0", "EXISTS", key)
			asia.want(t, "0", "EXISTS", key)
		}
	})

	t.Run("a key that is plain there is left alone", func(t *testing.T) {
		run(t, asia.nodes[0], "SET note:1 kept")
		run(t, us.nodes[0], "SET plain kept")
		run(t, eu.nodes[0], "DEL note:1 plain", "TIERCACHE PURGE note:*", "FLUSHALL")
		eu.flush(t)
		asia.want(t, "kept", "GET", "note:1")
		us.want(t, "kept", "GET", "plain")
		us.nodes[0].WaitInfo("tiercache_pending_purges", "0")
	})

	t.Run("a group covers the keys that only the other regions hold", func(t *testing.T) {
		// It is tried again if an earlier purge was repeated meanwhile, or the machine was too slow for settle.
		attempt := 0
		testbed.Eventually(t, "a group is deleted, with no purge", func() bool {
			attempt++
			early, late := fmt.Sprint("label:3:early", attempt), fmt.Sprint("label:3:late", attempt)
			purges := shop.Sum("purges", us.nodes...)
			for _, key := range []string{"label:2:kept", early} {
				fill(t, us, key)
			}
			fill(t, asia, early)
			began := time.Now()
			db.Exec("UPDATE watched SET n = n + 1 WHERE id = 3")
			us.await(t, "0", "EXISTS", early)
			run(t, us.nodes[0], "GET "+late, "SET "+late+" 10") // as from a lagging replica
			inTime := time.Since(began) < settle
			if asia.await(t, "0", "EXISTS", early); inTime {
				us.await(t, "0", "EXISTS", late)
			}
			kept := shop.Text(shop.Do(t, us.nodes[0], "EXISTS", "label:2:kept")) == "1"
			return inTime && kept && shop.Sum("purges", us.nodes...) == purges
		})
	})

	t.Run("watch reaches a region that has none", func(t *testing.T) {
		for i, change := range []string{"UPDATE watched SET n = 12 WHERE id = 1", "TRUNCATE watched"} {
			key := shop.Key("seen", i+1)
			fill(t, us, key)
			db.Exec(change)
			us.await(t, "0", "EXISTS", key)
		}
	})

	t.Run("a delete is sent and taken while both have lost Redis", func(t *testing.T) {
		us.want(t, "10", "GET", "price:60")
		shop.Want(t, us.redis, "OK", "SAVE")
		for _, r := range []*region{eu, us} {
			r.redis.Kill()
			r.nodes[0].WaitInfo("tiercache_upstream", "down")
		}
		db.Exec("UPDATE price SET n = 12 WHERE id = 60")
		eu.want(t, "LOADING", "DEL", "price:60")
		eu.flush(t)
		us.want(t, "12", "GET", "price:60")
		us.redis.Restart()
		us.nodes[0].WaitInfo("tiercache_upstream", "up")
		us.nodes[0].WaitInfo("tiercache_owed_deletes", "0")
		us.want(t, "12", "GET", "price:60")
	})

	t.Run("a gap in the stream purges only a region that has none of its own", func(t *testing.T) {
		eu.redis.Restart()
		eu.nodes[0].Stop()
		fill(t, us, "seen:4")
		db.Exec("INSERT INTO watched VALUES (4, 12)")
		eu.nodes[0].Restart()
		us.await(t, "0", "EXISTS", "seen:4")

		eu.awaitReady(eu.nodes[0])
		testbed.Eventually(t, "eu is not purged for a gap in another's stream", func() bool { // it may be for its own
			purges := shop.Sum("purges", eu.nodes...)
			eu.want(t, "OK", "TIERCACHE", "REGION", "us", "GAP", "0", "seen:*", "*")
			return shop.Sum("purges", eu.nodes...) == purges
		})
	})
}

// fill returns once the key has a value, which a purge may put off.
func fill(t *testing.T, r *region, key string) {
	t.Helper()
	testbed.Eventually(t, key+" is filled", func() bool {
		run(t, r.nodes[0], "GET "+key, "SET "+key+" 10")
		return shop.Text(shop.Do(t, r.nodes[0], "EXISTS", key)) == "1"
	})
}

func TestThreeRegionsNeverEcho(t *testing.T) {
	t.Parallel()
	db := prices(t, 10)
	all := []*region{newRegion(t, "eu", 1, db), newRegion(t, "us", 1, db), newRegion(t, "asia", 1, db)}
	for _, r := range all {
		r.settle = time.Millisecond
	}
	connect(t, all...)
	run(t, all[0].nodes[0], "DEL price:1 page:1")
	for _, r := range all[1:] {
		testbed.Eventually(t, r.name+" repeats the deletes", func() bool { return r.redis.Calls("unlink") >= 4 })
	}
	run(t, all[0].nodes[0], "TIERCACHE PURGE stock:1*")
	for _, r := range all[1:] {
		testbed.Eventually(t, r.name+" repeats the purge", func() bool { return strings.Count(r.nodes[0].Log(), "keys=stock:1*") >= 2 })
	}
	for i, want := range []int{6, 0, 0} {
		if sent := all[i].flush(t); sent != want {
			t.Errorf("%s sent %d changes, want %d", all[i].name, sent, want)
		}
	}
}
