package clustermode_test

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestInfoShowsARefusedLogin(t *testing.T) {
	t.Parallel()
	store := testbed.StartRedis(t, testbed.Password("right"))
	n := testbed.StartNode(t, before("url: redis://"+store.Addr+", password: hunter2"), testbed.Password("hunter2"))
	n.WaitInfo("tiercache_upstream_logins_refused", "1")
	refusal := n.Info()["tiercache_upstream_refusal"]
	equal(t, refusal, strings.HasPrefix(refusal, "addr="+store.Addr+",sentinel=0,reply=") && strings.Contains(refusal, "WRONGPASS"), true)

	store.Do("ACL", "SETUSER", "default", ">hunter2")
	n.WaitInfo("tiercache_upstream_logins_refused", "0")
	equal(t, "the refusal", n.Info()["tiercache_upstream_refusal"], "")
}
