package tiers

import (
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Each test forces the one order of events that a rule exists for.

func TestReplyThatAWriteOvertookIsNotKept(t *testing.T) {
	r := newRig(t, 2)
	writer, slow := r.nodes[0], r.nodes[1]
	writer.set("banner", "old").is("OK")
	key, question := local.KeyOf(0, "banner"), value.Question("all")
	ask := func() request {
		return slow.send(Changes{ReadOnly: true}, func(c *Client, cmd *Command) { c.Ask(cmd, Asked{Key: key, Question: question}) }, "GETRANGE", "banner", "0", "-1")
	}
	slow.track(key)

	reply := slow.proxy.HoldOn(testbed.ToClient, "old")
	first := ask()
	reply.Wait()
	push := slow.proxy.HoldOn(testbed.ToClient, "invalidate")
	writer.set("banner", "new").is("OK")
	reply.Release()
	if first.is("old"); slow.StandIn(key, question) != nil {
		t.Fatal("a reply was kept after a later write was acknowledged")
	}
	push.Release()
	r.await("the next reply is kept", func() bool { ask().is("new"); return slow.StandIn(key, question) != nil })
}

func TestReplyThatAnInvalidationOvertookIsNotStored(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*node) request
		reply string
	}{
		"GET": {func(n *node) request { return n.get("banner") }, "old"},
		"SET": {func(n *node) request { return n.set("banner", "old") }, "OK"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			writer, slow := r.nodes[0], r.nodes[1]
			slow.set("banner", "old").is("OK")
			slow.invalidate(local.KeyOf(0, "banner"), nil)

			reply := slow.proxy.HoldOn(testbed.ToClient, c.reply)
			first := c.start(slow)
			reply.Wait()
			push := slow.proxy.HoldOn(testbed.ToClient, "invalidate")
			writer.set("banner", "new").is("OK")
			reply.Release()
			first.is(c.reply)

			second := slow.get("banner")
			push.Release()
			second.is("new")
		})
	}
}

func TestReadAfterAnInvalidationJoinsNoOlderFlight(t *testing.T) {
	r := newRig(t, 2)
	writer, reader := r.nodes[0], r.nodes[1]
	writer.set("banner", "old").is("OK")
	reply := reader.proxy.HoldOn(testbed.ToClient, "old")
	first := reader.get("banner")
	reply.Wait()
	writer.set("banner", "new").is("OK")
	second := reader.get("banner")
	reply.Release()
	first.is("old")
	second.is("new")
}

// With Redis down there is no fence, so detaching is all that protects the owner and the asker.
func TestPausedLoadIsNeitherJoinedNorKept(t *testing.T) {
	r := newRig(t, 3)
	owner, asker, writer := r.nodes[0], r.nodes[1], r.nodes[2]
	asker.owner.Store(owner)
	writer.owner.Store(owner)
	for _, n := range r.nodes {
		n.loseRedis()
	}
	pause := r.db.Pause(1, 10)
	first := asker.get(product)
	pause.Wait(1)
	r.db.Exec("UPDATE products SET price = 12")
	writer.del(product).is("LOADING")

	writer.get(product).is("12")
	pause.Resume()
	first.is("10")
	r.everyNodeReads(product, "12")
}

func TestFenceRefusesTheFillThatADeleteOvertook(t *testing.T) {
	r := newRig(t, 2)
	owner, writer := r.nodes[0], r.nodes[1]
	pause := r.db.Pause(1, 10)
	first := owner.get(product)
	pause.Wait(1)
	r.db.Exec("UPDATE products SET price = 12")
	writer.del(product).is("0")
	pause.Resume()
	first.is("10")
	if held := r.redis.Do("GET", product); !held.IsNull() {
		t.Fatalf("Redis holds %q", held)
	}
	r.everyNodeReads(product, "12")
}

func TestFillLeavesAValueWrittenStraightToRedis(t *testing.T) {
	r := newRig(t, 1)
	pause := r.db.Pause(1, 10)
	first := r.nodes[0].get(product)
	pause.Wait(1)
	r.redis.Do("SET", product, "direct", "EX", "3600")
	pause.Resume()
	first.is("10")
	r.everyNodeReads(product, "direct")
}

// The DEL of an absent key pushes nothing, so only the invalidation can tell the reader.
func TestWriteWaitsForEveryNodesInvalidation(t *testing.T) {
	r := newRig(t, 2)
	writer, reader := r.nodes[0], r.nodes[1]
	reader.get("product:2").is(none)
	r.db.Exec("INSERT INTO products VALUES (2, 20)")
	reader.notes.shut()
	del := writer.del("product:2")
	r.await("the invalidation reaches the gate", reader.notes.reached.Load)
	writer.hasTakenEarlierWrites()
	if del.done() {
		t.Fatalf("the write was acknowledged while a node still answered %q", reader.get("product:2").wait())
	}
	reader.notes.open()
	del.is("0")
	r.everyNodeReads("product:2", "20")
}

func TestSecondRoundTakesBackTheOwnersOldAnswer(t *testing.T) {
	r := newRig(t, 3)
	owner, reader, writer := r.nodes[0], r.nodes[1], r.nodes[2]
	reader.owner.Store(owner)
	writer.owner.Store(owner)
	owner.get("product:2").is(none)
	r.db.Exec("INSERT INTO products VALUES (2, 20)")

	owner.notes.shut()
	del := writer.del("product:2")
	r.await("the reader has its first invalidation", func() bool { return reader.applied.Load() > 0 })
	reader.get("product:2").is(none)
	writer.get("product:2").is(none)
	owner.notes.open()
	del.is("0")

	// Before anyone else loads the row, whose push would hide an old answer.
	for _, n := range []*node{reader, writer} {
		n.loseRedis()
	}
	reader.get("product:2").is("20")
	writer.get("product:2").is("20")
}

func TestOwnerNeverHandsOnAnotherNodesAnswer(t *testing.T) {
	r := newRig(t, 3)
	owner, middle, writer := r.nodes[0], r.nodes[1], r.nodes[2]
	middle.owner.Store(owner)
	writer.owner.Store(middle)
	for _, n := range r.nodes {
		n.loseRedis()
	}
	owner.get(product).is("10")
	r.db.Exec("UPDATE products SET price = 12")

	owner.notes.shut()
	del := writer.del(product)
	r.await("the middle node has its first invalidation", func() bool { return middle.applied.Load() > 0 })
	middle.get(product).is("10")
	middle.notes.shut()
	owner.notes.open()
	r.await("the second round is under way", middle.notes.reached.Load)
	writer.get(product).wait() // the writer has had its last invalidation, and keeps what it is given
	middle.notes.open()
	del.is("LOADING")
	writer.get(product).is("12")
}

func TestNodesThatEachThinkTheOtherTheOwnerBothAnswer(t *testing.T) {
	r := newRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	a.owner.Store(b)
	b.owner.Store(a)
	pause := r.db.Pause(1, 10)
	onA, onB := a.get(product), b.get(product)
	pause.Wait(2)
	pause.Resume()
	onA.is("10")
	onB.is("10")
	r.everyNodeReads(product, "10")
	if queries := r.db.Executions("FROM products WHERE"); queries != 2 {
		t.Errorf("%d queries, want one for each view", queries)
	}
}

func TestJoiningNodeWaitsToBeTakenOn(t *testing.T) {
	r := newRig(t, 1)
	member := r.nodes[0]
	member.get(product).is("10")
	member.loseRedis()
	r.db.Exec("UPDATE products SET price = 12")
	member.del(product).is("LOADING")

	member.handover.shut()
	joiner := r.join() // it reaches Redis, which still holds 10
	started := joiner.getOutOfStep(product)
	member.handover.open()
	joiner.await(started).is("12")
}

func TestMissedInvalidationsLeaveNoOldAnswer(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	n.get("product:2").is(none)
	r.await("the node holds an expired copy", func() bool {
		e := n.L1.Peek(local.KeyOf(0, product))
		if e == nil || e.Expires > local.Now().Add(time.Minute) { // or it came too late, and loaded the row
			r.redis.Do("SET", product, "10", "PX", "300")
			n.get(product).is("10")
		}
		return e != nil && e.Expires < local.Now()
	})
	r.db.Exec("UPDATE products SET price = 12; INSERT INTO products VALUES (2, 20)")
	r.redis.Do("DEL", product)

	n.catchUp(nil, true)
	n.get("product:2").is("20")
	n.get(product).is("12")
}

func TestExpiredRowIsNoFallbackOnceAPeerSaysThatInvalidationsWereMissed(t *testing.T) {
	n, key := newRig(t, 1).nodes[0], local.KeyOf(0, product)
	n.L1.Put(key, []byte("$2\r\n10\r\n"), local.Facts{Born: local.Now(), Expires: local.Now(), Kind: value.String, Loader: 1}, local.Never)
	if n.catchUp(nil, true); n.L1.Peek(key) == nil {
		t.Fatal("a peer's death alone took the fallback away")
	}
	if n.catchUp(n.Tiers.handover(), true); n.L1.Peek(key) != nil {
		t.Error("the row is still there to fall back on")
	}
}

func TestMissedInvalidationsLeaveTheRowsThatOutliveRedis(t *testing.T) {
	n := newRig(t, 1).nodes[0]
	n.get(product).is("10")
	n.loseRedis()
	if n.catchUp(n.Tiers.handover(), true); !isDoubted(n.L1.Peek(local.KeyOf(0, product))) {
		t.Error("the row was not left as a fallback")
	}
}

func TestWarmUpFillsRedisThoughTheOwnerHasYetToFindIt(t *testing.T) {
	r := newRig(t, 2)
	runner, owner := r.nodes[0], r.nodes[1]
	runner.owner.Store(owner)
	owner.loseRedis()
	if failures := (warmStore{t: runner.Tiers}).Warm(runner.Loaders().Named("product"), []string{product}); failures != nil {
		t.Fatal(failures)
	}
	if held, queries := r.redis.Do("GET", product), r.db.Executions("FROM products WHERE"); held.String() != "10" || queries != 1 {
		t.Errorf("Redis holds %q after %d queries", held, queries)
	}
}

func TestWatchDoesNotWaitOutASilentRedis(t *testing.T) {
	n, key := newRig(t, 1).nodes[0], local.KeyOf(0, product)
	n.get(product).is("10")
	n.timeout = time.Millisecond
	held := n.proxy.Hold(testbed.Both)
	defer held.Release()
	watchSink{n.Tiers}.Delete(n.Loaders().Named("product"), []string{product})
	if n.L1.Peek(key) != nil || !n.pendingDeletes.has(key) {
		t.Error("the delete returned without being applied and remembered")
	}
}

func TestReadThatJoinsAfterTheExpiryAsksAgain(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	r.await("the node has learnt Redis's commands", func() bool { return n.Redis.Catalog() != nil })
	n.track(local.KeyOf(0, "banner"))
	replies := n.proxy.Hold(testbed.ToClient)
	r.redis.Do("SET", "banner", "sale", "PX", "1000")
	n.get("banner")
	r.await("the key has expired", func() bool { return r.redis.Do("EXISTS", "banner").String() == "0" })
	late := n.get("banner")
	replies.Release()
	late.is(none)
}

func TestClientBehindARefusedRefreshLoadsByThePresentSettings(t *testing.T) {
	r := newRig(t, 1)
	n, key := r.nodes[0], local.KeyOf(0, "product:2")
	reload := func(slots int, timeout time.Duration) {
		cfg, shop := *n.Config(), *n.Config().Databases["shop"]
		shop.MaxConcurrency, shop.Timeout = slots, timeout
		cfg.Databases = map[string]*conf.Database{"shop": &shop}
		n.reload(&cfg)
	}
	r.db.Exec("INSERT INTO products VALUES (2, 20)")
	pause := r.db.Pause(1, 10)
	defer pause.Resume()
	n.get(product)
	pause.Wait(1)

	reload(1, 300*time.Millisecond) // that slot is taken
	replies := n.proxy.Hold(testbed.ToClient)
	refresh := n.beginLoad(key, loadTerms{due: whenAbsent, background: true})
	reload(2, time.Minute)
	client := n.beginLoad(key, loadTerms{due: whenAbsent})
	replies.Release()

	if result := (<-refresh).result; result.err == nil {
		t.Fatal("the refresh was given a slot")
	}
	if result := (<-client).result; result.err != nil {
		t.Errorf("the client got %q", result.err)
	}
}

func TestLoadByAReplacedLoaderIsNotKept(t *testing.T) {
	n := newRig(t, 1).nodes[0]
	replies := n.proxy.Hold(testbed.ToClient)
	first := n.get("product:2")
	cfg, changed := *n.Config(), *n.Config().Loaders["product"]
	changed.Query = "SELECT price FROM products WHERE id = :id - 1"
	cfg.Loaders = map[string]*conf.Loader{"product": &changed}
	n.reload(&cfg)
	replies.Release()
	first.is(none)
	n.get("product:2").is("10")
}
