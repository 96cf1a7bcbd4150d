package replica

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestConfigGetHidesTheReplicasPassword(t *testing.T) {
	t.Parallel()
	master := testbed.StartRedis(t)
	master.Do("CONFIG", "SET", "masterauth", "own")
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, replica: \"redis://:own@%s\"}", master.URL(), testbed.StartRedis(t, testbed.Password("own")).Addr))
	node.WaitInfo("tiercache_upstream", "up")
	if shown := node.Do("CONFIG", "GET", "masterauth").Elements(); len(shown) != 2 || shown[1].String() != "***" {
		t.Errorf("CONFIG GET gave %q", shown)
	}
}

func TestCheckTriesTheReplica(t *testing.T) {
	t.Parallel()
	master := testbed.StartRedis(t)
	replica := testbed.StartReplica(t, master)
	replica.Do("ACL", "SETUSER", "near", "on", ">own", "~*", "&*", "+@all")
	file := filepath.Join(t.TempDir(), "tiercache.yaml")
	if err := os.WriteFile(file, fmt.Appendf(nil, "upstream: {url: %q, replica: \"redis://near:own@%s\"}", master.URL(), replica.Addr), 0o600); err != nil {
		t.Fatal(err)
	}
	check := func(passes bool, says string) {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), testbed.NodeBinary(t), "check", "--config", file).CombinedOutput()
		if (err == nil) != passes || !strings.Contains(string(out), says) {
			t.Fatalf("check ended with %v, and should say %q:\n%s", err, says, out)
		}
	}
	check(true, "follows the master")
	replica.Do("REPLICAOF", "NO", "ONE")
	check(false, "it is a master")
	replica.Do("ACL", "SETUSER", "near", "-info", "-pttl")
	check(false, "ACL SETUSER near +info")
	check(false, "ACL SETUSER near +pttl")
}
