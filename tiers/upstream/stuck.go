package upstream

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Redis's own limit for a subscriber is 32 MB, which a Redis with less to spare evicts for.
// So nodes look at every feed's queue, their own included, and have Redis close one that is
// growing into its data. See TestRunningNodeHasAFrozenOnesFeedClosed and TestSlowLinkCostsRedisNoKeys.

const (
	// A feed is stuck if its queue grows, and holds a share of Redis's free memory, or at least leastStuck.
	leastStuck = 1 << 20
	stuckShare = 8
	// reportsPerLook is the bytes of reports that call for a look before the next tick.
	reportsPerLook = 16 << 10
	// A pause follows each look, and grows with the list, since Redis may have many subscribers.
	shortestLookPause = 10 * time.Millisecond
	pausePerByte      = time.Microsecond
)

var (
	memoryInfo      = resp.AppendCommand(nil, "INFO", "memory")
	memoryAndQueues = resp.AppendCommand(slices.Clip(memoryInfo), "CLIENT", "LIST", "TYPE", "pubsub")
)

type stuckFeeds struct {
	reported int          // bytes since the last look; the feed's reader's own
	next     atomic.Int64 // a local.Time, before which there is no look
	// The link's reader's own.
	limited bool        // Redis had a maxmemory at the last look; without one it evicts nothing
	queues  map[int]int // the long ones then, by client id
}

func (f *feed) countReports(bytes int) {
	if f.stuck.reported += bytes; f.stuck.reported >= reportsPerLook {
		f.stuck.reported = 0
		f.lookForStuckFeeds()
	}
}

func (f *feed) lookForStuckFeeds() {
	s, link := &f.stuck, f.master.reporter().Link(0)
	next := s.next.Load()
	if int64(local.Now()) < next || link.Down() || !s.next.CompareAndSwap(next, int64(local.Never)) {
		return
	}
	call := &Call{Wire: memoryInfo, Count: 1, Stay: true}
	if s.limited { // the swap above orders this after the last look
		call.Wire, call.Count = memoryAndQueues, 2
	}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		pause := shortestLookPause
		for _, reply := range replies {
			if reply.IsError() && !NotServing(reply) { // no more looks, since Redis denies them
				return
			}
			pause += time.Duration(len(reply)) * pausePerByte
		}
		if err == nil && !replies[0].IsError() {
			memory := replies[0].String()
			limit := numberAfter(memory, "\nmaxmemory:")
			if s.limited = limit > 0; s.limited && len(replies) > 1 {
				f.closeStuckFeeds(link, replies[1].String(), limit-numberAfter(memory, "\nused_memory:"))
			}
		}
		watching := err == nil && s.limited && len(s.queues) > 0
		if s.next.Store(int64(local.Now().Add(pause))); watching {
			time.AfterFunc(pause, f.lookForStuckFeeds)
		}
	})
	link.Send(call)
}

// closeStuckFeeds spares a queue that has not grown since the last look, as after one burst of writes.
func (f *feed) closeStuckFeeds(link *Link, clients string, free int) {
	before, queues := f.stuck.queues, make(map[int]int)
	for client := range strings.Lines(clients) {
		id, queued := numberAfter(" "+client, " id="), numberAfter(client, " omem=")
		switch {
		case queued < leastStuck || !strings.Contains(client, " name="+feedName+" "):
		case before[id] > 0 && queued > before[id] && queued > free/stuckShare:
			f.master.redis.log.Warn("having Redis close a feed whose reports are filling its memory", "client_id", id, "queued", queued)
			sendUnawaited(link, "CLIENT", "KILL", "ID", strconv.Itoa(id), "TYPE", "pubsub")
			f.giveUpIfOwn(int64(id))
		default:
			queues[id] = queued
		}
	}
	f.stuck.queues = queues
}

// numberAfter reads a field of INFO or CLIENT LIST, and is 0 if there is none.
func numberAfter(text, label string) int {
	_, rest, _ := strings.Cut(text, label)
	n, _ := strconv.Atoi(rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))])
	return n
}
