package memory_test

import (
	"fmt"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// newReplicaRig has its nodes reach the master through far. The replica follows it directly.
func newReplicaRig(t *testing.T, size int) (r *rig, replica *testbed.Redis, far *testbed.Proxy, config string) {
	t.Parallel()
	r = &rig{t: t, redis: testbed.StartRedis(t)}
	replica, far = testbed.StartReplica(t, r.redis), testbed.StartProxy(t, r.redis.Addr)
	r.redis.Do("MSET", "a:1", "old", "b:1", "old")
	r.redis.Do("RPUSH", "list:1", "a")
	shop.Await(t, replica, "1", "LLEN", "list:1")
	config = fmt.Sprintf(`upstream: {url: "redis://%s", replica: %q, timeout: 20s, dead_after: 40s}`, far.Addr, replica.URL())
	r.nodes = testbed.StartCluster(t, size, config)
	r.awaitCluster()
	r.await("replica_in_use", "1")
	r.await("replica_serving", "1")
	return r, replica, far, config
}

func TestReplicaComesBeforePeers(t *testing.T) {
	r, replica, far, _ := newReplicaRig(t, 2)
	holder, asker := r.nodes[0], r.nodes[1]
	hold(t, holder, "GET", "a:1")
	hold(t, holder, "GET", "b:1")
	far.Cut()
	r.await("upstream", "down")
	shop.Want(t, asker, "old", "GET", "a:1")
	if reply := asker.Do("GET", "nobody"); !reply.IsNull() {
		t.Errorf("an absent key is %q", reply)
	}
	if asked := r.sum("answers_peer") + r.sum("copies_not_found"); asked != 0 {
		t.Errorf("the peers were asked for %d keys that the replica answers for", asked)
	}

	replica.Kill()
	r.await("replica_serving", "0")
	shop.Want(t, asker, "old", "GET", "b:1")
}

func TestStartingNodeReadsHotKeysFromItsReplica(t *testing.T) {
	r, _, _, config := newReplicaRig(t, 1)
	hold(t, r.nodes[0], "GET", "a:1")
	hold(t, r.nodes[0], "LLEN", "list:1")
	atMaster := func() int { return r.redis.Calls("get") + r.redis.Calls("llen") }
	before := atMaster()
	joiner := r.join(config)
	if copies, far := shop.Sum("l1_keys", joiner), atMaster()-before; copies != 2 || far != 0 {
		t.Errorf("it has %d copies, and sent the master %d reads; want 2 and 0", copies, far)
	}
}
