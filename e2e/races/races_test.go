// Package races_test forces bad orders of events, and faults, on real nodes.
// The orders that need a gate between two nodes are forced in package tiers.
package races_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func newShop(t *testing.T) *shop.Shop {
	t.Parallel()
	return shop.New(t, testbed.Postgres(t)).Loader("product")
}

// Pushes to the reader come late, so that only the drop can be in time.
func TestNilThenWriteIsNeverNilAgain(t *testing.T) {
	s := newShop(t)
	writer := s.Start(2)
	proxy := testbed.StartProxy(t, s.Redis.Addr)
	s.Upstream = fmt.Sprintf("url: redis://%s, timeout: 5s, dead_after: 30s", proxy.Addr)
	s.Nodes = append(s.Nodes, testbed.Join(t, s.Nodes, s.Config()))
	testbed.WaitMembers(3, s.Nodes...)
	proxy.Delay(testbed.ToClient, 50*time.Millisecond)
	for _, write := range []func(key string, n int) []string{
		func(key string, n int) []string { return []string{"SET", key, strconv.Itoa(n)} },
		func(key string, _ int) []string { return []string{"INCR", key} },
		func(key string, _ int) []string {
			return []string{"EVAL", "return redis.call('INCR', KEYS[1])", "1", key}
		},
	} {
		key := write("", 0)[0]
		s.Everywhere(t, shop.Nil, "GET", key)
		for n := 1; n <= 3; n++ {
			if reply := writer.Do(write(key, n)...); reply.IsError() {
				t.Fatal(reply)
			}
			shop.Want(t, s.Nodes[2], strconv.Itoa(n), "GET", key)
			s.Everywhere(t, strconv.Itoa(n), "GET", key)
		}
	}
}

// ownedBy returns the first id from the given one whose key n loads for the cluster.
func ownedBy(t *testing.T, n *testbed.Node, loader string, from int) int {
	t.Helper()
	for id := from; id <= shop.Rows; id++ {
		if shop.Explain(t, n, shop.Key(loader, id), "owner") == "this node" {
			return id
		}
	}
	t.Fatalf("%s owns no key", n.Addr)
	return 0
}

// pauseLoad has n read a key, and returns once the load has read price 10.
func pauseLoad(s *shop.Shop, n *testbed.Node, loader string, id int) (*testbed.Pause, *testbed.Conn) {
	pause, conn := s.DB.Pause(id, 10), n.Dial()
	conn.Send("GET", shop.Key(loader, id))
	pause.Wait(1)
	return pause, conn
}

// closed is the reply that wantReply makes of the connection's end.
const closed = "(closed)"

func wantReply(t *testing.T, conn *testbed.Conn, want string) {
	t.Helper()
	reply, err := conn.TryReceive(testbed.Patience)
	if errors.Is(err, io.EOF) != (want == closed) || want != closed && shop.Text(reply) != want {
		t.Fatalf("got %q and %v, want %q", []byte(reply), err, want)
	}
}

func TestPausedLoadKeepsTheOldRowNowhere(t *testing.T) {
	s := newShop(t)
	owner := s.Start(3)
	id := 0
	for _, write := range [][]string{
		{"DEL", "KEY"}, {"UNLINK", "other", "KEY"}, {"EVAL", "return redis.call('DEL', KEYS[1])", "1", "KEY"},
		{"FLUSHDB"}, {"TIERCACHE", "PURGE", "KEY"},
	} {
		for _, readsMeanwhile := range []bool{true, false} {
			id = ownedBy(t, owner, "product", id+1)
			key := shop.Key("product", id)
			pause, first := pauseLoad(s, s.Nodes[1], "product", id)
			s.DB.Exec("UPDATE product SET price = 12 WHERE id = $1", id)
			command := slices.Clone(write)
			if at := slices.Index(command, "KEY"); at >= 0 {
				command[at] = key
			}
			if reply := s.Nodes[2].Do(command...); reply.IsError() {
				t.Fatalf("%q: %s", command, reply)
			}
			if readsMeanwhile {
				shop.Want(t, s.Nodes[1], "12", "GET", key)
			}
			pause.Resume()
			wantReply(t, first, "10")
			if held := s.Redis.Do("GET", key); held.String() == "10" {
				t.Fatalf("after %q Redis holds the old row", command)
			}
			s.Everywhere(t, "12", "GET", key)
		}
	}
}

func TestOwnerThatDiesOrFreezesInMidLoadIsReplaced(t *testing.T) {
	s := newShop(t)
	asker := s.Timeout(time.Second).Start(3)

	frozen := s.Nodes[1]
	id := ownedBy(t, frozen, "product", 1)
	key := shop.Key("product", id)
	pause, first := pauseLoad(s, asker, "product", id)
	frozen.Freeze()
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = $1", id)
	wantReply(t, first, "12")
	shop.Want(t, asker, "1", "DEL", key)
	pause.Resume()
	frozen.Thaw() // with price 10 in hand, and no word of the DEL
	s.Everywhere(t, "12", "GET", key)
	shop.Want(t, s.Redis, "12", "GET", key)

	dying := s.Nodes[2]
	id = ownedBy(t, dying, "product", id+1)
	pause, first = pauseLoad(s, asker, "product", id)
	dying.Kill()
	pause.Resume()
	wantReply(t, first, "10")
	shop.Want(t, s.Redis, "10", "GET", shop.Key("product", id)) // the dead owner's fence is no obstacle
}

func TestLoadersThatDifferBetweenNodes(t *testing.T) {
	s := newShop(t)
	first := s.Start(2)
	changed := testbed.Join(t, s.Nodes, strings.Replace(s.Config(), "SELECT price ||", "SELECT price || ' EUR' ||", 1))
	without := testbed.Join(t, s.Nodes, strings.Replace(s.Config(), "key: product:", "key: other:", 1))
	all := append([]*testbed.Node{changed, without}, s.Nodes...)
	testbed.WaitMembers(4, all...)

	// Whoever owns the key, a node gets the bytes of its own loader.
	id := ownedBy(t, first, "product", 1)
	shop.Want(t, changed, "10 EUR", "GET", shop.Key("product", id))
	id = ownedBy(t, changed, "product", id+1)
	shop.Want(t, first, "10", "GET", shop.Key("product", id))
	for id++; shop.Explain(t, first, shop.Key("product", id), "owner") != without.ClusterAddr; id++ {
		if id == shop.Rows {
			t.Fatal("the node without the loader owns no key")
		}
	}
	shop.Want(t, first, "10", "GET", shop.Key("product", id))

	// A writer that lacks the loader deletes no fence.
	id = ownedBy(t, first, "product", id+1)
	key := shop.Key("product", id)
	pause, reader := pauseLoad(s, first, "product", id)
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = $1", id)
	shop.Want(t, without, "0", "DEL", key)
	pause.Resume()
	wantReply(t, reader, "10")
	s.Everywhere(t, "12", "GET", key)
	testbed.Eventually(t, "Redis is rid of the old row", func() bool { return s.Redis.Do("GET", key).String() != "10" })

	// Any of the four may be picked for a purge's scan.
	for range 12 {
		s.Redis.Do("SET", "product:1", "old")
		shop.Want(t, first, "OK", "TIERCACHE", "PURGE", "*")
		shop.Want(t, s.Redis, "0", "EXISTS", "product:1")
	}
}
