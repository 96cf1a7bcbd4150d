package topology_test

import (
	"fmt"
	"testing"

	"tiercache/internal/testbed"
)

func TestScriptsAndRedirections(t *testing.T) {
	t.Parallel()
	c := calmCluster(t, 2, 0)
	node := testbed.StartNode(t, openShop(t).config(viaCluster(c)))
	await(t, node, "DEL {s}runs", "0")
	owner, other := c.MasterOf("{s}"), otherThan(c, "{s}")
	slot := owner.Do("CLUSTER", "KEYSLOT", "{s}").String()

	// It fails only the first time, so a repeat shows at once.
	const script = "if redis.call('INCR', KEYS[1]) == 1 then return redis.error_reply(ARGV[1]) end return 'repeated'"
	runsOnce := func(t *testing.T, text string, keys ...string) {
		t.Helper()
		command := append([]string{"eval", script, fmt.Sprint(len(keys))}, keys...)
		if got := node.Do(append(command, text)...); got.String() != text {
			t.Errorf("got %q, want the script's error %q", got, text)
		}
		expect(t, node, "GETDEL "+keys[0], "1")
	}

	t.Run("a script's own error is no redirection", func(t *testing.T) {
		runsOnce(t, "TRYAGAIN the stock is locked", "{s}runs", "{s}stock")
		runsOnce(t, "TRYAGAIN Multiple keys request during rehashing of slot", "{s}runs")
		for _, code := range []string{"MOVED", "ASK"} {
			runsOnce(t, code+" 1 "+other.Addr, "{s}runs")
			runsOnce(t, code+" "+slot+" "+owner.Addr, "{s}runs")
		}
	})

	t.Run("a script follows its slot", func(t *testing.T) {
		expect(t, node, "SET {s}here 0", "OK")
		m, client := beginMigration(t, c, "{s}", other), node.Dial()
		runsOnce(t, "TRYAGAIN after an ASK", "{s}runs")

		expect(t, owner, "CONFIG RESETSTAT", "OK")
		client.Send("EVAL", "return redis.call('INCR', KEYS[1])", "2", "{s}here", "{s}absent")
		testbed.Eventually(t, "Redis refuses the script", func() bool {
			refusals := owner.InfoSection("errorstats")
			return refusals["errorstat_TRYAGAIN"]+refusals["errorstat_ASK"] != ""
		})
		m.finish()
		expectReplies(t, client, "1")
	})
}
