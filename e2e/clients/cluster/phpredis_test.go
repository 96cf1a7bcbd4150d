//go:build clients

package cluster_test

import (
	"testing"
	"time"

	"tiercache/e2e/clients/internal/harness"
)

// TestPhpredisMeetsNewNode guards against a crash: phpredis reads a null pointer when a master that has no replica
// redirects it to a node that it has not heard of.
func TestPhpredisMeetsNewNode(test *testing.T) {
	t := noting{test}
	s := startNodes(t)
	s.kill()
	php := use{app: startApp(t, "phpredis", phpWorker, s.masters()[0].Addr)}
	work := func() {
		if err := php.writeAndRead("get", spaced("key", 128, 0)); err != nil {
			t.Fatalf("%v\n%s", err, harness.Tail(php.Log()))
		}
	}
	work()
	s.revive()
	for range 10 { // a node leaves a connection alone for its first second
		work()
		time.Sleep(2 * pause)
	}
}
