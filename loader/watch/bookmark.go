package watch

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"tiercache/conf"
)

// Postgres keeps its log only for a slot, and a stream's own ends with it. A bookmark is a slot that nobody reads.
// It is moved along behind the follower's checkpoint, and a new stream on any node replays from a copy of it.
// A second node holds a temporary one, the reserve. The follower keeps the lasting one that watch_slot names.

const (
	// bookmarkEvery is well within senderTimeout, and long enough for every node to have heard of the checkpoint before.
	bookmarkEvery = 2 * time.Second
	// maxReserved is the WAL that the reserve may hold back.
	maxReserved = 1 << 30
)

type bookmark struct {
	database *conf.Database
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
	latest := func() *checkpoint {
		f.w.mu.Lock()
		defer f.w.mu.Unlock()
		if !f.served() { // some nodes may never hear of the last
			return nil
		}
		return f.resume
	}
	slot := ""
	if f.plan != nil {
		slot = f.plan.database.WatchSlot
	}
	f.keepBookmark(&f.reserve, reserve, &bookmark{next: latest})
	f.keepBookmark(&f.lasting, lasting, &bookmark{lasting: true, next: func() *checkpoint { return keep(f.w.sink, slot, latest()) }})
}

func (f *follower) keepBookmark(running **bookmark, wanted bool, b *bookmark) {
	switch old := *running; {
	case wanted && old == nil:
		var ctx context.Context
		ctx, b.stop = context.WithCancel(context.Background())
		*running, b.database, b.log, b.ended = b, f.plan.database, f.log, make(chan struct{})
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
	config, err := postgresConfig(b.database)
	if err != nil {
		return err
	}
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	if err != nil {
		return err
	}
	defer closeSession(conn)
	if err := prepareSession(ctx, conn); err != nil {
		return err
	}
	slot, target := slot{conn: conn, name: b.database.WatchSlot}, b.next()
	if b.lasting {
		err = slot.makeLasting(ctx)
	} else {
		slot.name = newSlotName()
		err = slot.makeReserve(ctx, b.database.WatchSlot, target)
	}
	for b.held.Store(err == nil); err == nil && sleep(ctx, bookmarkEvery); {
		var behind uint64
		next := b.next()
		if next == nil {
			target = nil
		}
		if behind, err = slot.advance(ctx, target); err == nil && !b.lasting && behind > maxReserved {
			err = errors.New("the follower is too far behind")
		}
		target = next
	}
	return err
}
