//go:build clients

package cluster_test

import (
	"testing"
	"time"

	"tiercache/e2e/clients/internal/harness"
	"tiercache/internal/testbed"
)

// TestBullMQFindsWorkers is on the ordinary port. BullMQ looks for its workers in CLIENT LIST.
func TestBullMQFindsWorkers(test *testing.T) {
	t := noting{test}
	nodes, command := startNodes(t).nodes, []string{"node", harness.Path("apps/bullmq_app.js")}
	queue := startApp(t, "BullMQ", command, nodes[0].Addr)
	await := func(want string) {
		var err error
		for deadline := time.Now().Add(*patience); time.Now().Before(deadline); time.Sleep(pause) {
			if err = queue.begin("workers", "-").expect([]string{"their number"}, want); err == nil {
				return
			}
		}
		t.Fatalf("getWorkers(): %v\n%s", err, harness.Tail(queue.Log()))
	}
	await("0")
	worker := testbed.StartProcess(t, nodes[1].Addr, append(command, "worker"), testbed.Env(harness.Env(nodes[1].Addr)...))
	await("1")
	worker.Kill()
	await("0")
}
