package tiers

import (
	"testing"

	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Races between Redis's replies and its reports, which come on a connection of their own.

func (n *node) hasHadTheReports() {
	heard := make(chan struct{})
	n.afterReportsHere(func() { close(heard) })
	<-heard
}

// cache leaves a fresh copy.
func (n *node) cache(name, want string) {
	n.t.Helper()
	testbed.Eventually(n.t, "a fresh copy of "+name, func() bool {
		n.hasHadTheReports()
		n.get(name).is(want)
		e := n.L1.Peek(local.KeyOf(0, name))
		return e != nil && n.L1.Fresh(e, local.Now())
	})
}

func (n *node) regainRedis() {
	n.proxy.Heal()
	testbed.Eventually(n.t, "the node reaches Redis", n.RedisUp)
	n.cache("sign of life", none)
}

func TestReplyThatAReportOvertookIsNotStored(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	n.cache("banner:0", none)
	for name, readsMeanwhile := range map[string]bool{"banner:stored": false, "banner:joined": true} {
		r.redis.Do("SET", name, "old")
		n.hasHadTheReports()
		reply := n.proxy.HoldOn(testbed.ToClient, "old")
		first := n.get(name)
		reply.Wait()
		r.redis.Do("SET", name, "new")
		n.hasHadTheReports()
		var second request
		if readsMeanwhile {
			second = n.get(name)
		}
		reply.Release()
		if first.is("old"); !readsMeanwhile {
			second = n.get(name)
		}
		second.is("new")
	}
}

func TestRowThatLeavesRedisDuringItsReadIsNotTakenForAbsent(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	r.redis.Do("SET", product, "old", "EX", "3600")
	n.hasHadTheReports()
	reply := n.proxy.HoldOn(testbed.ToClient, "old")
	first := n.get(product)
	reply.Wait()
	r.redis.Do("DEL", product)
	n.hasHadTheReports()
	reply.Release()
	first.is("old")
	n.get(product).is("10")
}

func TestSetOutlivesRedisWhicheverComesFirstOfItsReplyAndItsReport(t *testing.T) {
	for _, late := range []string{"+OK", "invalidate"} {
		t.Run(late, func(t *testing.T) {
			r := newRig(t, 1)
			n := r.nodes[0]
			n.cache("banner:0", none)
			for _, name := range []string{"banner:kept", "banner:replaced"} {
				held := n.proxy.HoldOn(testbed.ToClient, late)
				set := n.set(name, "own")
				if held.Wait(); late == "+OK" {
					n.hasHadTheReports()
				} else {
					set.is("OK")
				}
				held.Release()
				set.is("OK")
				n.hasHadTheReports()
			}
			r.redis.Do("SET", "banner:replaced", "direct")
			n.hasHadTheReports()
			n.loseRedis()
			n.get("banner:kept").is("own")
			n.get("banner:replaced").is("LOADING")
		})
	}
}

func TestScriptsUndeclaredWriteIsSeenEverywhere(t *testing.T) {
	for name, reader := range map[string]int{"here": 0, "elsewhere": 1} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			writer, slow := r.nodes[0], r.nodes[reader]
			r.redis.Do("SET", "job:1", "old")
			slow.cache("job:1", "old")
			report := slow.proxy.HoldOn(testbed.ToClient, "invalidate")
			script := writer.do(Changes{Effect: Anything, Undeclared: true}, "EVAL", "return redis.call('SET', 'job:1', 'new')", "0")
			report.Wait()
			if writer.hasTakenEarlierWrites(); script.done() {
				t.Fatal("the script was answered before its report had come")
			}
			report.Release()
			script.wait()
			slow.get("job:1").is("new")
		})
	}
}

func TestPlainKeyDeletedDuringAPartitionStaysGone(t *testing.T) {
	for name, heal := range map[string]func(*node){
		"a peer says so": func(n *node) { n.catchUp(n.Tiers.handover(), true) },
		"Redis is back":  func(n *node) { n.regainRedis(); n.loseRedis() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			n := r.nodes[0]
			r.redis.Do("SET", "session:1", "alice")
			n.cache("session:1", "alice")
			n.loseRedis()
			n.get("session:1").is("alice")
			r.redis.Do("DEL", "session:1")
			heal(n)
			n.get("session:1").is("LOADING")
		})
	}
}

func TestRowDeletedFromRedisUnheardIsLoadedInTheNextOutage(t *testing.T) {
	for name, store := range map[string]func(*node){
		"loaded": func(n *node) { n.cache(product, "10") },
		"SET":    func(n *node) { n.set(product, "10").is("OK") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			n := r.nodes[0]
			store(n)
			n.loseRedis()
			r.db.Exec("UPDATE products SET price = 12")
			r.redis.Do("DEL", product)
			n.regainRedis()
			n.loseRedis()
			n.get(product).is("12")
		})
	}
}

func TestSetOutlivesRedisAfterAReadThatOvertookItsReport(t *testing.T) {
	for name, want := range map[string]value.Want{"GET": value.WantString, "TTL": value.WantTTL} {
		t.Run(name, func(t *testing.T) {
			n := newRig(t, 1).nodes[0]
			n.cache("banner:0", none)
			report, read := n.proxy.HoldOn(testbed.ToClient, "invalidate"), &Read{Key: local.KeyOf(0, "banner:1"), Want: want, done: nobody{}}
			n.set("banner:1", "own").is("OK")
			n.read(read)
			testbed.Eventually(t, "the read", read.Done)
			report.Release()
			n.hasHadTheReports()
			n.loseRedis()
			n.get("banner:1").is("own")
		})
	}
}

func TestWriteIsSeenByANodeThatExcludesLess(t *testing.T) {
	r := newRig(t, 2)
	writer, reader := r.nodes[0], r.nodes[1]
	cfg := *writer.Config()
	cfg.L1.Exclude = []string{"lock:*"}
	writer.reload(&cfg)
	r.redis.Do("SET", "lock:1", "first")
	reader.cache("lock:1", "first")
	defer reader.proxy.HoldOn(testbed.ToClient, "invalidate").Release()
	writer.set("lock:1", "second").is("OK")
	reader.get("lock:1").is("second")
}

func TestDeleteThatRedisDeniesIsRemembered(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	n.cache(product, "10")
	r.db.Exec("UPDATE products SET price = 12")
	r.redis.Do("ACL", "SETUSER", "default", "-unlink")
	n.l2.delete([]local.Key{local.KeyOf(0, product)}, false)
	n.get(product).is("12")
	r.redis.Do("ACL", "SETUSER", "default", "+unlink")
	r.await("Redis loses the old row", func() bool { return r.redis.Do("GET", product).String() != "10" })
}
