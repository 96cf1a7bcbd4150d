package tiers

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

const (
	inFill     = "spent"        // is in the script of a fill, and in no other request
	keyIsThere = "*1\r\n:0\r\n" // answers a head start, with no value
)

// distantRig returns the node that reads, and the keys' owner, which are the same if size is 1.
func distantRig(t *testing.T, size int) (r *rig, asker, owner *node) {
	r = newRigAt(t, size, 6*time.Millisecond)
	for _, n := range r.nodes {
		r.await("the node finds Redis distant", n.Redis.AnyMaster().Link(0).Distant)
		n.hasTakenEarlierWrites() // so that its connection is made
	}
	asker, owner = r.nodes[0], r.nodes[size-1]
	asker.owner.Store(owner)
	return r, asker, owner
}

func TestDistantLoadWaitsForOneRoundTripAndTheQuery(t *testing.T) {
	for size := 1; size <= 2; size++ {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			r, asker, owner := distantRig(t, size)
			query, fill := r.db.Pause(1, 10), owner.proxy.HoldOn(testbed.ToServer, inFill)
			miss := asker.proxy.HoldOn(testbed.ToClient, ":-2\r\n")
			first := asker.get(product)
			query.Wait(1) // though Redis has yet to tell the asker that it lacks the key
			miss.Wait()
			miss.Release()
			r.await("the flight's claims have joined the load", func() bool { return owner.claimsOn(product) == 2 })
			query.Resume()
			fill.Wait()
			first.is("10")
			r.everyNodeReads(product, "10")

			fill.Release()
			r.await("the copy is confirmed", func() bool { return asker.copyOf(local.KeyOf(0, product), nil, fresh) != nil })
			if held, queries := r.redis.Do("GET", product), r.db.Executions("FROM products WHERE"); held.String() != "10" || queries != 1 {
				t.Errorf("Redis holds %q after %d queries", held, queries)
			}
		})
	}
}

func TestMarkedKeyHasAHeadStart(t *testing.T) {
	r := newRigAt(t, 0, 6*time.Millisecond)
	r.redis.Do("SET", product, "7")
	n, stream := r.beforeReplica()
	r.await("the node finds Redis distant", n.Redis.AnyMaster().Link(0).Distant)
	n.get(product).is("7")
	if scripts := r.redis.Calls("eval"); scripts != 0 {
		t.Errorf("a read of the replica cost the master %d scripts", scripts)
	}
	stream.Hold(testbed.ToClient)
	n.del(product).is("1")
	query, miss := r.db.Pause(1, 10), n.proxy.HoldOn(testbed.ToClient, ":-2\r\n")
	got := n.get(product)
	query.Wait(1) // though the master has yet to say that it lacks the key
	miss.Release()
	query.Resume()
	got.is("10")
}

func (n *node) claimsOn(name string) int {
	key := local.KeyOf(0, name)
	s := n.shardOf(key)
	s.Lock()
	defer s.Unlock()
	if g := s.find(key); g != nil && g.load != nil {
		return len(g.load.joined)
	}
	return 0
}

func TestHeadStartRunsNoQueryForAKeyThatRedisHolds(t *testing.T) {
	r, asker, owner := distantRig(t, 2)
	r.redis.Do("SET", product, "7")
	look := owner.proxy.HoldOn(testbed.ToClient, keyIsThere)
	asker.get(product).is("7")
	look.Wait()
	look.Release()
	owner.hasTakenEarlierWrites()
	if fences, queries := r.redis.Do("KEYS", "*fence*").Elements(), r.db.Executions("FROM products WHERE"); len(fences) != 0 || queries != 0 {
		t.Errorf("%d fences and %d queries", len(fences), queries)
	}
}

func TestKeyThatGoesBetweenTheHeadStartAndTheReadIsLoaded(t *testing.T) {
	r, asker, owner := distantRig(t, 2)
	r.redis.Do("SET", product, "7")
	read, look := asker.proxy.HoldOn(testbed.ToServer, product), owner.proxy.HoldOn(testbed.ToClient, keyIsThere)
	asker.track(local.KeyOf(0, product))
	got := asker.get(product)
	look.Wait()
	r.redis.Do("DEL", product)
	read.Release()
	r.await("the flight's claims have joined the head start", func() bool { return owner.claimsOn(product) == 2 })
	look.Release()
	got.is("10")
}

func TestDeleteBehindAnEarlyAnswerLeavesTheOldRowNowhere(t *testing.T) {
	r, asker, owner := distantRig(t, 3)
	fill := owner.proxy.HoldOn(testbed.ToServer, inFill)
	asker.get(product).is("10")
	fill.Wait()
	r.db.Exec("UPDATE products SET price = 12")
	r.nodes[1].del(product).is("0")
	next := asker.get(product)
	fill.Release()
	next.is("12")
	r.everyNodeReads(product, "12")
}

func TestCommandBehindAnEarlyAnswerWaitsForTheFill(t *testing.T) {
	read := func(n *node, r *Read) *Read {
		r.Key = local.KeyOf(0, product)
		n.NewClient("test", nil, nil).ReadAll([]*Read{r})
		return r
	}
	for name, findsKey := range map[string]func(*node) bool{
		"TTL":            func(n *node) bool { return read(n, &Read{Want: value.WantTTL}).Kind != value.Absent },
		"load for Redis": func(n *node) bool { return read(n, &Read{Want: value.WantRow, NeedsFill: true}).InRedis },
		"KEYS": func(n *node) bool {
			return strings.Contains(n.do(Changes{ReadOnly: true, ListsKeys: true}, "EVAL", "return redis.call('KEYS', 'product:*')[1] or 'none'", "0").wait(), product)
		},
		"EXPIRE": func(n *node) bool { return n.write(Changes{Effect: SetsTTL}, "EXPIRE", product, "100").wait() == "1" },
	} {
		t.Run(name, func(t *testing.T) {
			_, asker, owner := distantRig(t, 2)
			fill := owner.proxy.HoldOn(testbed.ToServer, inFill)
			asker.get(product).is("10")
			found := make(chan bool, 1)
			go func() { found <- findsKey(asker) }()
			for range 3 { // in which it would overtake the fill
				asker.hasTakenEarlierWrites()
			}
			if fill.Release(); !<-found {
				t.Error("it found no key, though the row had been served")
			}
		})
	}
}
