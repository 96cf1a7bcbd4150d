package upstream

import (
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const swapInterval = time.Second

var commandStats = resp.AppendCommand(nil, "INFO", "commandstats")

// swaps follows Redis's count of SWAPDB, the one write of which tracking says nothing.
type swaps struct {
	next  local.Time
	known bool
	count string
}

func (l *Link) lookForSwaps(p *pipe) {
	r, s := l.master.redis, &l.swaps
	if l.db != 0 || l.Down() || r.Clustered() || !r.cfg.Tracking || local.Now() < s.next {
		return
	}
	s.next = local.Never // for good, if Redis denies it
	p.Send(&Call{Wire: commandStats, Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err != nil || replies[0].IsError() && !NotServing(replies[0]) {
			return
		}
		if s.next = local.Now().Add(swapInterval); replies[0].IsError() {
			return
		}
		_, stats, _ := strings.Cut(replies[0].String(), "cmdstat_swapdb:")
		count, _, _ := strings.Cut(stats, ",")
		if s.known && count != s.count && count != "" {
			r.MarkEverything()
			r.events.Flushed()
		}
		s.known, s.count = true, count
	})})
}
