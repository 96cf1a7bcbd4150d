package regions_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const patterns = `computed:
  page: {key: "page:<id:int>", settle: 0s}
  card: {key: "card:<id:int>", settle: 0s}
`

func check(t *testing.T, n *testbed.Node) (output string, passed bool) {
	printed, err := exec.Command(testbed.NodeBinary(t), "check", "--config", n.ConfigFile).CombinedOutput()
	return string(printed), err == nil
}

func TestRegionsMayNumberTheirDatabasesDifferently(t *testing.T) {
	t.Parallel()
	us := testbed.StartNode(t, fmt.Sprintf(`upstream: {url: %q, timeout: 2s}
computed:
  page: {key: "page:<id:int>", db: 1}
  card: {key: "card:<id:int>"}
  other_card: {key: "card:<id:int>", db: 1}
`, testbed.StartRedis(t).URL()))
	eu := testbed.StartNode(t, patterns+"  note: {key: \"note:<id:int>\", settle: 0s}\nregions: {us: {addrs: ["+us.Addr+"]}}\n")
	if output, passed := check(t, eu); !passed || !strings.Contains(output, "pattern for note:*, so") {
		t.Errorf("check does not say that only note is unknown there: %s", output)
	}
	us.WaitInfo("tiercache_upstream", "up")
	second := us.Dial()
	shop.Want(t, second, "OK", "SELECT", "1")
	for _, change := range [][]string{{"DEL card:1", "DEL page:1"}, {"TIERCACHE PURGE card:*", "TIERCACHE PURGE page:*"}} {
		shop.Want(t, second, "OK", "MSET", "page:1", "old", "card:1", "kept")
		run(t, us, "SET card:1 old")
		run(t, eu, change...)
		shop.Await(t, us, "0", "EXISTS", "card:1")
		shop.Await(t, second, "0", "EXISTS", "page:1")
		awaitState(t, eu, "us", "backlog", "0")
		us.WaitInfo("tiercache_pending_purges", "0")
		shop.Want(t, second, "kept", "GET", "card:1")
	}
}

func TestLoginsAndWrongAddresses(t *testing.T) {
	t.Parallel()
	certs, redis, loop := testbed.NewCerts(t), testbed.StartRedis(t), testbed.StartProxy(t, testbed.FreeAddr(t))
	receiver := func(rules string) string {
		return patterns + fmt.Sprintf("password: admin\ntls: {cert: %s, key: %s}\nusers: {eu: {password: right-secret, rules: %q}}\n", certs.Cert, certs.Key, rules)
	}
	us := testbed.StartNode(t, receiver("~* +get"), testbed.TLS(certs), testbed.Password("admin"))
	login := func(password string) string {
		return fmt.Sprintf("addrs: [%s], username: eu, password: %s, tls: {ca: %s}", us.Addr, password, certs.CA)
	}
	sender := func(fields string) string { return patterns + "regions: {us: {" + fields + "}}\n" }
	eu := testbed.StartNode(t, sender("addrs: ["+testbed.FreeAddr(t)+"]"))
	loop.Retarget(eu.Addr)
	run(t, us, "SET page:1 old", "SET card:1 old")
	run(t, eu, "DEL page:1 card:1")

	// A node of the released version answers an unknown subcommand as Redis does.
	old := testbed.StartRedis(t, testbed.Args("--rename-command", "OBJECT", "TIERCACHE", "--rename-command", "HELLO", "", "--rename-command", "AUTH", ""))
	for _, c := range []struct {
		fields, cause string
		checked       bool
	}{
		{"addrs: [" + redis.Addr + "]", "its address is that of a Redis", false},
		{"addrs: [" + old.Addr + "]", "its node is too old", false},
		{"addrs: [" + old.Addr + "], password: echoed-secret", "its address is that of a Redis", true},
		{"addrs: [" + loop.Addr + "]", "its address leads to this very cluster", false},
		{"addrs: [" + us.Addr + "], tls: {}", "its certificate is not trusted", false},
		{login("wrong-secret"), "it refuses the login", true},
		{login("right-secret"), "its user may not run TIERCACHE REGION", false},
	} {
		eu.Reload(sender(c.fields))
		eu.WaitLog(c.cause)
		if c.checked {
			if output, passed := check(t, eu); passed || !strings.Contains(output, c.cause) || strings.Contains(output, "-secret") {
				t.Errorf("check does not say that %s: %s", c.cause, output)
			}
		}
	}
	if backlog := state(eu, "us", "backlog"); backlog != "2" {
		t.Fatalf("the backlog is %s after those reloads", backlog)
	}

	us.Reload(receiver("%W~page:* +tiercache|region"))
	eu.WaitLog("its user may not delete some of the keys")
	awaitState(t, eu, "us", "backlog", "1")
	if output, passed := check(t, eu); passed || !strings.Contains(output, "may not delete some of the keys: card:*") {
		t.Errorf("check does not name the pattern: %s", output)
	}
	shop.Want(t, us, "0", "EXISTS", "page:1")
	shop.Want(t, us, "1", "EXISTS", "card:1")
	asUser := us.Dial()
	shop.Want(t, asUser, "OK", "AUTH", "eu", "right-secret")
	shop.Want(t, asUser, "NOPERM", "TIERCACHE", "REGION", "eu", "PURGE", "0", "*", "page:*")
	shop.Want(t, asUser, "OK", "TIERCACHE", "REGION", "eu", "PURGE", "0", "page:*", "*")
	shop.Want(t, us, "1", "EXISTS", "card:1")
	for _, wrong := range []string{"DEL", "DEL 0", "DEL x page:1", "DEL -1 page:1", "DEL 99999999 page:1", "PURGE 0 *", "SET 0 page:1 v"} {
		shop.Want(t, us, "ERR", append([]string{"TIERCACHE", "REGION", "eu"}, strings.Fields(wrong)...)...)
	}

	us.Reload(receiver("%W~* +tiercache|region"))
	awaitState(t, eu, "us", "backlog", "0")
	shop.Want(t, us, "0", "EXISTS", "card:1")
	awaitState(t, eu, "us", "cause", "")
	if output, passed := check(t, eu); !passed || strings.Contains(output, "note:") {
		t.Errorf("check: %s", output)
	}
	if strings.Contains(eu.Log(), "-secret") {
		t.Error("a password is in the log")
	}
}

func TestSilentAddressIsPassedOver(t *testing.T) {
	t.Parallel()
	us := testbed.StartNode(t, patterns)
	first, second := testbed.StartProxy(t, us.Addr), testbed.StartProxy(t, us.Addr)
	second.Cut()
	eu := testbed.StartNode(t, patterns+fmt.Sprintf("regions: {us: {addrs: [%s, %s]}}\n", first.Addr, second.Addr))
	awaitState(t, eu, "us", "up", "1")
	run(t, us, "SET page:1 old")
	first.Hold(testbed.Both)
	second.Heal()
	run(t, eu, "DEL page:1")
	shop.Await(t, us, "0", "EXISTS", "page:1")
	eu.WaitLog("it does not answer")
}

// The region is reached on its cluster port, and takes the smallest requests that a node can be set to.
func TestBacklogFitsTheRegionsLargestRequest(t *testing.T) {
	t.Parallel()
	const long = "  long: {key: \"long:<rest:text>\", settle: 0s}\n"
	redis, port := testbed.StartRedis(t), testbed.FreeAddr(t)
	us := testbed.StartNode(t, patterns+long+fmt.Sprintf("upstream: {url: %q, timeout: 2s}\nlimits: {max_request: 1KB}\ncluster_mode: {listen: %s}\n", redis.URL(), port))
	eu := testbed.StartNode(t, patterns+long+"regions: {us: {addrs: ["+port+"]}}\n")
	us.WaitInfo("tiercache_upstream", "up")
	run(t, us, "SET page:0 kept", "SET page:500 old", "SET long:short old")
	del := "DEL long:" + strings.Repeat("x", 1020)
	for id := 1; id <= 500; id++ {
		del += " " + shop.Key("page", id)
	}
	run(t, eu, del)
	awaitState(t, eu, "us", "backlog", "0")
	shop.Want(t, us, "0", "EXISTS", "page:500", "long:short")
	shop.Want(t, us, "1", "EXISTS", "page:0")
}
