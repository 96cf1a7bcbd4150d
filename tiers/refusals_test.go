package tiers

import (
	"fmt"
	"testing"

	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

func TestOwnerDoesNotPassOffItsOwnFailureAsNobodyHoldsIt(t *testing.T) {
	_, _, owner, holder := newPartialOutage(t)
	w := wish{key: local.KeyOf(0, plainKey), want: value.WantString}
	owner.giveUp([]*borrowing{{wish: w}})
	if got := owner.searchOnce(t.Context(), []wish{w}, nil)[0].holder; got != holder.Peers.Name() {
		t.Errorf("it tells others that the holder is %q, want %q", got, holder.Peers.Name())
	}
}

func TestNodeThatStartsRefusesCopiesThatLostRedisEarly(t *testing.T) {
	r, writer, _, holder := newPartialOutage(t)
	key := local.KeyOf(0, plainKey)
	r.await("the holder learns that Redis is still heard", func() bool {
		holder.copies.nextComparison.Store(0)
		holder.compareOutagesSoon()
		return holder.link(key).Master().OthersHeardUntil() != 0
	})
	writer.loseRedis()

	started := &node{t: t}
	started.build(fmt.Appendf(nil, rigConfig, holder.proxy.Addr, testbed.FreeClusterAddr(t), r.seed, r.db.URL, testbed.PausePoint))
	started.start()
	asker := &lender{node: started}
	r.await("it borrows a copy whose outage began with the others'", func() bool { return asker.borrows(holder, nil) })
	holder.L1.Backdate(holder.link(key).Source(), local.Now().Add(-3*holder.timeout))
	if asker.borrows(holder, nil) {
		t.Error("it takes a copy that has missed three timeouts of changes")
	}
}
