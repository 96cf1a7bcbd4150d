package replica

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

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

// checker runs tiercache check on a configuration.
func checker(t *testing.T, config string) func(passes bool, says string) {
	binary, file := testbed.NodeBinary(t), filepath.Join(t.TempDir(), "tiercache.yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(passes bool, says string) {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), binary, "check", "--config", file).CombinedOutput()
		if (err == nil) != passes || !strings.Contains(string(out), says) {
			t.Fatalf("check ended with %v, and should say %q:\n%s", err, says, out)
		}
	}
}

func TestCheckFindsALateReplica(t *testing.T) {
	s := newScene(t, time.Second)
	check := checker(t, "upstream: {"+s.Upstream+"}")
	s.pause()
	s.Redis.Do("SET", "k:ahead", "1")
	check(false, "it is more than upstream.timeout behind")
}

func TestDashboardNamesAReplicaThatRefusesTheLogin(t *testing.T) {
	t.Parallel()
	master, replica := testbed.StartRedis(t), testbed.StartRedis(t, testbed.Password("own"))
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, replica: \"redis://:wrong@%s\"}", master.URL(), replica.Addr))
	node.WaitInfo("tiercache_replica_cause", "it refuses the node's login")
	testbed.Eventually(t, "the dashboard says so", func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+node.Admin+"/api/status", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var status struct{ Diagnosis, Level string }
		return json.NewDecoder(response.Body).Decode(&status) == nil &&
			status.Level == "fault" && strings.Contains(status.Diagnosis, replica.Addr+" is passed over (it refuses the node's login)")
	})
}

func TestCheckTriesTheReplica(t *testing.T) {
	t.Parallel()
	master := testbed.StartRedis(t)
	replica := testbed.StartReplica(t, master)
	replica.Do("ACL", "SETUSER", "near", "on", ">own", "~*", "&*", "+@all")
	check := checker(t, fmt.Sprintf("upstream: {url: %q, replica: \"redis://near:own@%s\", timeout: %v}", master.URL(), replica.Addr, patient))
	check(true, "follows the master")
	replica.Do("CONFIG", "SET", "replica-serve-stale-data", "no")
	check(false, "CONFIG SET replica-serve-stale-data yes")
	replica.Do("ACL", "SETUSER", "near", "-config")
	check(true, "keeps up with the master")
	replica.Do("REPLICAOF", "NO", "ONE")
	check(false, "it is a master")
	replica.Do("ACL", "SETUSER", "near", "-info", "-pttl")
	check(false, "ACL SETUSER near +info")
	check(false, "ACL SETUSER near +pttl")
}
