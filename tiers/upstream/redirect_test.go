package upstream

import (
	"fmt"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
)

func newFakeCluster(t *testing.T) *fake {
	return newFake(t, conf.Upstream{Cluster: new(conf.RedisCluster)})
}

func redirection(kind, key, addr string) string {
	return fmt.Sprintf("-%s %d %s\r\n", kind, Slot(key), addr)
}

func TestMovedCallsKeepTheirOrderAndMoveTheSlot(t *testing.T) {
	f := newFakeCluster(t)
	via, before := f.link().Shared(resp.RESP2, true), f.Generation()
	first, second := send(via, Call{}, "SET k 1"), send(via, Call{}, "SET k 2")
	one := f.expect("a:1 SET k 1")
	_ = one.write(redirection("MOVED", "k", "b:1") + redirection("MOVED", "k", "b:1"))
	f.expect("b:1 SET k 1").reply("+first\r\n")
	f.expect("b:1 SET k 2").reply("+second\r\n")
	f.wantReply(first, "+first\r\n")
	f.wantReply(second, "+second\r\n")
	if place := f.PlaceOf("k"); place.Master.addr != "b:1" || place.Generation == before || f.Master("other").addr != "a:1" || !first.call.Detoured {
		t.Errorf("k is on %s, and another key on %s", place.Master.addr, f.Master("other").addr)
	}
}

func TestAskIsFollowedWithAskingAndMovesNoSlot(t *testing.T) {
	for commands, sent := range map[string][]string{
		"GET k; PTTL k":      {"ASKING", "GET k", "ASKING", "PTTL k"},
		"MULTI; GET k; EXEC": {"ASKING", "MULTI", "GET k", "EXEC"},
	} {
		t.Run(commands, func(t *testing.T) {
			f := newFakeCluster(t)
			call := send(f.link(), Call{}, commands)
			for range call.call.Count {
				(<-f.commands).reply(redirection("ASK", "k", "b:1"))
			}
			for _, text := range sent {
				f.expect("b:1 " + text).reply("+" + text + "\r\n")
			}
			if f.wantReply(call, "+"+sent[3]+"\r\n"); len(call.replies) != call.call.Count || f.Master("k").addr != "a:1" {
				t.Errorf("the replies are %q, and k is on %s", call.replies, f.Master("k").addr)
			}
		})
	}
}

func TestWhatIsNoRedirectionIsTheReply(t *testing.T) {
	for name, c := range map[string]struct {
		call           Call
		command, reply string
	}{
		"a call that stays":                {Call{Stay: true}, "GET k", redirection("MOVED", "k", "b:1")},
		"a call that is not to be retried": {Call{noRetry: true}, "DEL {k}1 {k}2", "-" + splitKeys + "\r\n"},
		"a script's, of another slot":      {Call{}, "EVAL s 1 k", redirection("MOVED", "other", "b:1")},
		"a script's, to the same server":   {Call{}, "EVAL s 1 k", redirection("MOVED", "k", "a:1")},
		"a script's TRYAGAIN, for one key": {Call{}, "EVAL s 1 k", "-" + splitKeys + "\r\n"},
		"a malformed one":                  {Call{}, "GET k", "-MOVED 16384 b:1\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeCluster(t)
			call := send(f.link().Writes(), c.call, c.command)
			f.expect("a:1 " + c.command).reply(c.reply)
			f.wantReply(call, c.reply)
		})
	}
}

func TestRedirectionsEndAtTheirBound(t *testing.T) {
	f := newFakeCluster(t)
	f.setRoutes(layout{ranges: []slotRange{{0, 0, "b:1"}}}) // so that neither is ever without a slot
	addrs, call := []string{"a:1", "b:1"}, send(f.Master("k").Link(0), Call{}, "GET k")
	for i := range maxRedirects + 1 {
		f.expect(addrs[i%2] + " GET k").reply(redirection("MOVED", "k", addrs[(i+1)%2]))
	}
	f.wantReply(call, redirection("MOVED", "k", addrs[(maxRedirects+1)%2]))
}

func TestTryAgainIsTriedAgainOnTheSameConnection(t *testing.T) {
	f := newFake(t, conf.Upstream{Cluster: new(conf.RedisCluster), DeadAfter: 30 * time.Second}) // of which the first pause is a 2,080th
	call := send(f.link().Writes(), Call{}, "DEL {k}1 {k}2")
	first := f.expect("a:1 DEL {k}1 {k}2")
	first.reply("-" + splitKeys + "\r\n")
	second := f.expect("a:1 DEL {k}1 {k}2")
	second.reply(":2\r\n")
	if f.wantReply(call, ":2\r\n"); second.conn != first.conn {
		t.Error("it came on another connection")
	}
}
