package server

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
)

// Any node serves any key, but most cluster clients read the slots again only after a MOVED or an error.
// Left alone they would never use a node that has come, and a rolling restart would take every address
// that they know. So a connection that goes by slots which this node no longer has gets a few MOVEDs.
//
// The hit path looks at no slots. A connection is taken off it for a short while, to be watched.

const (
	// watchedCommands is the length of one watch.
	watchedCommands = 256
	// A new connection is first watched after watchPause, so a brief one never is.
	watchPause                = time.Second
	untilChange time.Duration = 0
	// mostRedirects is for one connection and one change. redis-py reads the slots only at every fifth or tenth.
	mostRedirects = 10
	// reminderPause spreads those over the half minute for which Lettuce may decline to read them again.
	reminderPause = 4 * time.Second
	// stickiness covers the commands that a client sends before it has read a MOVED.
	stickiness = time.Second
	// Jedis fails a pipeline that is partly redirected, and a node's part of one may be a single command.
	// So it is redirected only after this many of those in a row.
	loneRunForJedis = 16
	// proofBits is how unlikely it must be that a client's keys fit some earlier slots by chance.
	proofBits = 20
)

// steering is what is known of the slots that a client goes by. Other goroutines only set watched.
type steering struct {
	watched atomic.Bool
	// told is the layout's edition when the client connected, or last asked for the slots.
	told uint64
	// lastToEndInput numbers the latest command that had nothing behind it.
	lastToEndInput uint64
	round          steeringRound
}

// steeringRound is the part that starts again with each edition.
type steeringRound struct {
	edition   uint64
	seen      slots.Set // of its keys
	commands  int       // in this watch
	strayed   bool      // in this watch
	loneRun   int       // commands with keys that came by themselves
	redirects int
	moved     []int // slots
	movedAt   time.Time
	lastMoved uint64 // a command's digest
}

func (c *client) beginSteering() {
	l := c.layout()
	if c.steering.told = l.Edition; len(l.Past) > 0 {
		c.steering.watchAfter(watchPause)
	}
}

func (st *steering) watchAfter(pause time.Duration) {
	time.AfterFunc(pause, func() { st.watched.Store(true) })
}

// tellLayout is the layout, for a reply that shows it.
func (s *session) tellLayout() *peers.Layout {
	l := s.layout()
	s.steering.told, s.steering.round = l.Edition, steeringRound{}
	return l
}

// steer returns the MOVED that a watched client gets in place of its command, or nil.
func steer(s *session, r *request) []byte {
	st, l, alone := &s.steering, s.layout(), cameAlone(s, r)
	if len(r.keys) == 0 || r.isOwn() || !r.inOneSlot() || s.transaction != nil || s.watch != nil || s.replyMode != repliesOn {
		return nil
	}
	round, slot := &st.round, upstream.Slot(view(r.args[r.keys[0]]))
	if round.edition != l.Edition {
		*round = steeringRound{edition: l.Edition}
	}
	round.seen = round.seen.With(slot)
	if round.loneRun++; !alone {
		round.loneRun = 0
	}
	isJedis := s.patience.uses("jedis")
	strays := round.redirects < mostRedirects && !l.Own.Has(slot) && st.goesByPast(l, slot)
	sticks := time.Since(round.movedAt) < stickiness
	follows := sticks && !isJedis && slices.Contains(round.moved, slot) // a command that was redirected, and must not overtake it
	switch {
	case !follows && (!strays || !alone), isJedis && round.loneRun < loneRunForJedis, !l.Settled(slot):
	case s.patience.fearsUnknownNodes():
		if r.onlyReads() && s.srv.clusterPort.reminders.admit(digest(r.args)) { // a later write may overtake it
			round.redirects++
			st.endWatch(s, reminderPause)
			return moved(slot, l.Addr)
		}
	case alone && round.lastMoved == digest(r.args): // it has come back, so it cannot reach the holder
	default:
		if round.lastMoved = 0; !follows {
			round.lastMoved = digest(r.args)
			round.redirects, round.moved, round.movedAt = round.redirects+1, append(round.moved, slot), time.Now()
		}
		return moved(slot, l.HolderOf(slot).Addr)
	}
	round.strayed = round.strayed || strays
	switch round.commands++; {
	case round.commands < watchedCommands || sticks:
	case round.strayed:
		st.endWatch(s, watchPause)
	default:
		st.endWatch(s, untilChange)
	}
	return nil
}

// reminders is when commands were last redirected to this node itself, by their digests.
// Redisson sends one again on another connection, and takes a second such MOVED for a loop.
type reminders [256]atomic.Int64

func (rs *reminders) admit(digest uint64) bool {
	cell, now := &rs[digest%uint64(len(rs))], local.Now()
	last := cell.Load()
	return (last == 0 || now.Sub(local.Time(last)) > reminderPause) && cell.CompareAndSwap(last, int64(now))
}

func digest(args [][]byte) uint64 {
	var d xxhash.Digest
	d.Reset()
	for _, arg := range args {
		_, _ = d.Write(arg) // never fails
	}
	return d.Sum64()
}

// endWatch gives the client back to the hit path for a pause.
func (st *steering) endWatch(s *session, pause time.Duration) {
	st.round.commands, st.round.strayed = 0, false
	if st.watched.Store(false); s.layout().Edition != st.round.edition { // it has just been set for that change
		st.watched.Store(true)
	} else if pause != untilChange {
		st.watchAfter(pause)
	}
}

// goesByPast reports that the client takes a slot for this node's because it once was. A client
// that knows nothing of slots and has connected since is not mistaken for one, and is never redirected.
func (st *steering) goesByPast(l *peers.Layout, slot int) bool {
	seen := st.round.seen
	return slices.ContainsFunc(l.Past, func(then peers.Tenure) bool {
		return then.Own.Has(slot) && then.Edition >= st.told ||
			then.Own.Covers(seen) && float64(seen.Blocks())*math.Log2(slots.Count/float64(then.Own.Len())) >= proofBits
	})
}

// cameAlone reports a command that is no part of a pipeline. Jedis and ioredis fail a pipeline that is partly redirected.
func cameAlone(s *session, r *request) bool {
	input, last := s.sock.Unread(), r.args[len(r.args)-1]
	if len(last) == 0 || len(input) < 3 || &last[len(last)-1] != &input[len(input)-3] { // the arguments alias the input
		return false
	}
	st, number := &s.steering, s.commandNumber()
	first := st.lastToEndInput == number-1
	st.lastToEndInput = number
	return first && s.out.Empty()
}

// fearsUnknownNodes reports a client whose MOVED must name this node. Sent to one that it has not
// heard of, Lettuce fails the command, and phpredis, which gives no name, crashes its process.
func (p *patience) fearsUnknownNodes() bool {
	return p.library == "" || p.uses("lettuce") || p.uses("phpredis")
}

func moved(slot int, addr string) []byte {
	return resp.Error(fmt.Sprintf("MOVED %d %s", slot, masterOf(slots.Holder{Addr: addr}, 0).endpoint()))
}
