package upstream

import (
	"strconv"
	"strings"
	"sync/atomic"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Redis's own limit for a subscriber is 32 MB, which a full Redis evicts for, and several nodes
// may freeze together. So a node that is itself sent many reports looks for feeds that take none,
// and has Redis close them. See TestRunningNodeHasAFrozenOnesFeedClosed.

const (
	feedName = "tiercache-feed"
	// stuckBytes is both the reports between two looks, and the queue from which a feed may be stuck.
	stuckBytes = 1 << 20
	// lookPause is how many times a look's duration passes before the next, since Redis may have many subscribers.
	lookPause = 20
)

var listSubscribers = resp.AppendCommand(nil, "CLIENT", "LIST", "TYPE", "pubsub")

type stuckFeeds struct {
	reported int // bytes since the last look; the feed's reader's own
	// queues is the long ones at the last look, by client id; the link's reader's own.
	queues map[string]int
	next   atomic.Int64 // a local.Time, before which there is no look
}

func (f *feed) lookForStuckFeeds(reported int) {
	s := &f.stuck
	if s.reported += reported; s.reported < stuckBytes || int64(local.Now()) < s.next.Load() {
		return
	}
	s.reported = 0
	s.next.Store(int64(local.Never)) // for good, if Redis denies it
	link, call := f.master.Link(0), &Call{Wire: listSubscribers, Count: 1}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		if err == nil && replies[0].IsError() && !NotServing(replies[0]) {
			return
		}
		now := local.Now()
		if s.next.Store(int64(now.Add(min(lookPause*now.Sub(call.Sent), f.master.redis.cfg.Timeout)))); err != nil {
			return
		}
		f.closeStuckFeeds(link, replies[0].String())
	})
	link.Send(call)
}

// closeStuckFeeds spares a queue that has not grown since the last look, as after one burst of writes.
func (f *feed) closeStuckFeeds(link *Link, clients string) {
	before, queues := f.stuck.queues, make(map[string]int)
	for client := range strings.Lines(clients) {
		id := clientField(client, "id")
		queued, _ := strconv.Atoi(clientField(client, "omem"))
		switch {
		case queued < stuckBytes || clientField(client, "name") != feedName:
		case before[id] > 0 && queued > before[id]:
			f.master.redis.log.Warn("having Redis close the feed of a node that does not read it", "node", clientField(client, "addr"), "queued", queued)
			link.sendUnawaited("CLIENT", "KILL", "ID", id, "TYPE", "pubsub")
		default:
			queues[id] = queued
		}
	}
	f.stuck.queues = queues
}

// clientField reads one field from a line of CLIENT LIST.
func clientField(line, name string) string {
	_, rest, _ := strings.Cut(" "+line, " "+name+"=")
	value, _, _ := strings.Cut(rest, " ")
	return value
}
