package clustermode_test

import (
	"regexp"
	"slices"
	"strconv"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func namesIn(list resp.Value) (names []string) {
	for _, match := range regexp.MustCompile(` name=(\S+)`).FindAllStringSubmatch(list.String(), -1) {
		names = append(names, match[1])
	}
	return slices.Sorted(slices.Values(names))
}

func TestClientListCoversTheCluster(t *testing.T) {
	t.Parallel()
	nodes := start(t, 2, "upstream: {timeout: 4s, dead_after: 1m, "+at(testbed.StartRedis(t))+"}"+testbed.ClusterMode)
	dial := func(n *testbed.Node, name string) (c *testbed.Conn, id string) {
		c = n.Dial()
		c.Do("CLIENT", "SETNAME", name)
		return c, c.Do("CLIENT", "ID").String()
	}
	here, _ := dial(nodes[0], "here")
	worker, id := dial(nodes[1], "worker")
	listener, _ := dial(nodes[1], "listener")
	listener.Do("SUBSCRIBE", "news")

	all := []string{"here", "listener", "worker"}
	equal(t, "the list", namesIn(here.Do("CLIENT", "LIST")), all)
	equal(t, "by type", namesIn(here.Do("CLIENT", "LIST", "TYPE", "pubsub")), []string{"listener"})
	equal(t, "by id", namesIn(here.Do("CLIENT", "LIST", "ID", id)), []string{"worker"})
	equal(t, "on the cluster port", namesIn(nodes[0].ClusterPort.Do("CLIENT", "LIST")), []string{"here"})
	here.Do("MULTI")
	here.Do("CLIENT", "LIST")
	equal(t, "in MULTI", namesIn(here.Do("EXEC").Elements()[0]), all)

	own, _ := here.Do("CLIENT", "ID").Int()
	other, _ := strconv.ParseInt(id, 10, 64)
	equal(t, "the nodes' ids are far apart", max(own-other, other-own) > 1e6, true)
	shop.Want(t, here, "ERR", "CLIENT", "TRACKING", "ON", "REDIRECT", id)
	shop.Want(t, here, "0", "CLIENT", "UNBLOCK", id)
	shop.Want(t, here, "1", "CLIENT", "KILL", "ID", id)
	worker.ReceiveUntilClosed()

	nodes[1].Freeze()
	equal(t, "with a frozen peer", namesIn(here.Do("CLIENT", "LIST")), []string{"here"})
}
