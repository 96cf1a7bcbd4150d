package watch

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"tiercache/conf"
	"tiercache/loader/connect"
)

// Postgres keeps its log only for a slot, and a stream's own ends with it. A bookmark is a slot that nobody reads.
// It is moved along behind the follower's checkpoint, and a new stream on any node replays from a copy of it.
// A second node holds a temporary one, the reserve. The follower keeps the lasting one that watch_slot names.

const (
	// bookmarkEvery is well within senderTimeout, and long enough for every node to have heard of the checkpoint before.
	bookmarkEvery = 2 * time.Second
	// A bookmark that is behind costs a replay little, while each move is in the server's log and
	// has it read the WAL again from its oldest open transaction. So one waits for either of these.
	moveAfter, moveAfterWAL = 5 * time.Minute, 64 << 20
)

type bookmark struct {
	database *conf.Database
	login    *connect.Connector
	lasting  bool
	// next returns the checkpoint that the slot may be moved to in the next round. With nil it stays where it is.
	next func() *checkpoint
	log  *slog.Logger

	held  atomic.Bool
	stop  context.CancelFunc
	ended chan struct{}
}

// isStandby reports whether this node is to hold the reserve: the first in rank of those that do not follow.
func (f *follower) isStandby() bool {
	if f.resume == nil || f.standing().Checkpoint != nil || !f.w.leaveBy.IsZero() {
		return false
	}
	first := slices.IndexFunc(f.ranking, func(n candidate) bool { return n.State.Checkpoint == nil && !n.Leaving })
	if first >= 0 && f.ranking[first].Self && f.served() {
		return true
	}
	return f.reserve != nil && (!f.served() || !slices.ContainsFunc(f.ranking, func(n candidate) bool { return !n.Self && n.State.Reserve }))
}

// keepBookmarks starts and stops them.
func (f *follower) keepBookmarks(reserve, lasting bool) {
	f.keepBookmark(&f.reserve, reserve)
	f.keepBookmark(&f.lasting, lasting)
}

// warnOfSlot follows a reload that has given up the lasting slot. Other nodes may still want it.
func (f *follower) warnOfSlot() {
	if name := f.plan.database.WatchSlot; name != "" {
		f.log.Warn("the slot that watch_slot named holds back WAL until you drop it", "remedy", "SELECT pg_drop_replication_slot('"+name+"');")
	}
}

// latest is nil while no stream runs, since some nodes may never hear of the last checkpoint.
func (f *follower) latest() *checkpoint {
	f.w.mu.Lock()
	defer f.w.mu.Unlock()
	if !f.served() {
		return nil
	}
	return f.resume
}

func (f *follower) keepBookmark(running **bookmark, wanted bool) {
	switch old := *running; {
	case wanted && old == nil:
		ctx, stop := context.WithCancel(context.Background())
		b := &bookmark{database: f.plan.database, login: f.plan.login, lasting: running == &f.lasting, next: f.latest, log: f.log, stop: stop, ended: make(chan struct{})}
		if b.lasting {
			b.next = func() *checkpoint { return keep(f.w.sink, b.database.WatchSlot, f.latest()) }
		}
		*running = b
		go b.run(ctx)
	case !wanted && old != nil:
		*running = nil
		old.stop()
		f.w.stopping.Go(func() { <-old.ended })
	}
}

// keep stores a checkpoint with the values that it speaks for, and returns it if that worked. A Redis
// that has lost it, or has gone back to an older one than the slot, then gets a purge.
func keep(sink Sink, slot string, c *checkpoint) *checkpoint {
	note, _ := json.Marshal(c) // plain data
	if c == nil || !sink.Keep(slot, note) {
		return nil
	}
	return c
}

func recall(ctx context.Context, sink Sink, slot string) (c *checkpoint) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	if json.Unmarshal(sink.Kept(ctx, slot), &c) != nil {
		return nil
	}
	return c
}

func (b *bookmark) run(ctx context.Context) {
	defer close(b.ended)
	for logged := false; ; {
		err := b.hold(ctx)
		if wasHeld := b.held.Swap(false); ctx.Err() == nil && (wasHeld || !logged) {
			logged = true
			b.log.Warn("no slot keeps the follower's place, so losing it would purge", "lasting", b.lasting, "cause", err)
		}
		if !sleep(ctx, bookmarkEvery) {
			return
		}
	}
}

// hold makes the slot, and moves it along until something fails.
func (b *bookmark) hold(ctx context.Context) error {
	conn, err := openSession(ctx, postgresSessions(b.login))
	if err != nil {
		return err
	}
	defer closeSession(conn)
	if err := prepareSession(ctx, conn); err != nil {
		return err
	}
	slot, target, condition := slot{conn: conn, name: b.database.WatchSlot}, b.next(), boundsWAL
	if b.lasting {
		err = slot.makeLasting(ctx)
	} else {
		slot.name, condition = newSlotName(), holdsLittle
		err = slot.makeReserve(ctx, b.database.WatchSlot, target)
	}
	moved, took := time.Now(), time.Duration(0)
	for b.held.Store(err == nil); err == nil && sleep(ctx, bookmarkEvery); {
		var at uint64
		next, rested := b.next(), time.Since(moved)
		if at, err = slot.position(ctx, condition); err == nil && next != nil && target != nil && rested > 4*took {
			if to := target.Position.Offset; to > at+moveAfterWAL || to > at && rested > moveAfter {
				began := time.Now()
				err = slot.advance(ctx, to)
				moved, took = time.Now(), time.Since(began)
			}
		}
		target = next
	}
	return err
}
