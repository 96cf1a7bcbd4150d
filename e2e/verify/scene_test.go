// Package verify_test changes rows behind the cache's back, and asks VERIFY, tiercache verify and the audit about them.
package verify_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// The tests mostly wait for a second look, so many run at once.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // a default; the command line is parsed later
	m.Run()
}

// timeout is a part of each wait for a second look.
const timeout = 2 * time.Second

func newShop(t *testing.T) *shop.Shop {
	t.Helper()
	return shop.New(t, testbed.Postgres(t)).Timeout(timeout)
}

// verifyAll sends VERIFY for all the keys at once. Each reply must match its key's expression.
func verifyAll(t *testing.T, n *testbed.Node, want map[string]string) {
	t.Helper()
	var asking sync.WaitGroup
	for key, pattern := range want {
		asking.Go(func() {
			if reply, err := n.Try("TIERCACHE", "VERIFY", key); err != nil || !regexp.MustCompile("(?s)^"+pattern).MatchString(reply.String()) {
				t.Errorf("%s: got %q, %v; want %q", key, reply, err, pattern)
			}
		})
	}
	asking.Wait()
}

// awaitAlike waits until a node knows that its peers have the same database.
func awaitAlike(t *testing.T, n *testbed.Node, key string) {
	t.Helper()
	testbed.Eventually(t, "every place is compared", func() bool {
		return strings.HasPrefix(n.Do("TIERCACHE", "VERIFY", key).String(), "same as SQL")
	})
}

// sweep runs tiercache verify with a node's file, and checks its exit code and a part of its output. It returns the keys that differ.
func sweep(t *testing.T, n *testbed.Node, code int, says string, args ...string) (differ []string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.NodeBinary(t), append([]string{"verify", "--config", n.ConfigFile}, args...)...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if text := string(out); cmd.ProcessState.ExitCode() != code || !strings.Contains(text, says) || strings.Contains(text, "DATA RACE") || strings.Contains(text, testbed.DatabasePassword) {
		t.Errorf("verify %q: %v, want exit %d and %q:\n%s", args, err, code, says, out)
	}
	for _, match := range regexp.MustCompile(`(?m)^DIFFERS (\S+)`).FindAllStringSubmatch(string(out), -1) {
		differ = append(differ, match[1])
	}
	slices.Sort(differ)
	return differ
}

// readAll reads a loader's keys from 1 to last.
func readAll(t *testing.T, n *testbed.Node, loader string, last int) {
	t.Helper()
	command := []string{"MGET"}
	for id := 1; id <= last; id++ {
		command = append(command, shop.Key(loader, id))
	}
	if reply := n.Do(command...); len(reply.Elements()) != last {
		t.Fatalf("MGET: %.100s", reply)
	}
}

// grow gives one of the shop's tables so many rows.
func grow(s *shop.Shop, table string, rows int) {
	s.DB.Exec(fmt.Sprintf("INSERT INTO %s SELECT id, 10 FROM generate_series(%d, %d) id", table, shop.Rows+1, rows))
}

const auditFound = "the audit found a key that differs"
