package upstream

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/conf"
	"tiercache/internal/change"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// How far a replica has come. The node asks the master for its position; once the replica shows that
// position, it has every write that was acknowledged before the question left, and older markers end.
//
// replicause.go decides whether it is used, replicaread.go sends reads to it, and replicawait.go waits for it.

const (
	// The least pauses between two questions to a server: while a client waits, and while only markers do.
	urgentPause, markedPause = time.Millisecond, 10 * time.Millisecond
	// mostSightings bounds the positions that wait for the replica, and mostAsking the questions to a silent master.
	mostSightings, mostAsking = 1024, 256
)

// replica is upstream.replica.
type replica struct {
	redis *Redis
	// server has a Redis of its own, for its credentials and TLS. The copies and the feed stay the master's.
	server *Master

	markers  markers
	standing atomic.Pointer[standing]
	// longestAlone is l1.stale_if_error, a time.Duration.
	longestAlone atomic.Int64
	reads        atomic.Uint64

	wake    chan struct{}
	resting atomic.Bool  // a new marker has to wake the loop
	asked   atomic.Int64 // a local.Time: of the last question to the master

	mu sync.Mutex
	progress
	use
	waits
}

// progress is what the two servers have said.
type progress struct {
	ofMaster, ofReplica replication
	asking              int
	polling             bool
	polled, doubted     local.Time
	// ahead is the master's positions that the replica has yet to show, oldest first.
	ahead []sighting
	// has is a position that it has shown. Every write that no marker covers is in it.
	has Position
	// caughtUp is a time before which it has every write. It counts only if has is known.
	caughtUp local.Time
	// needs, if known, was the master's by neededAt. It stands for writes with no markers, so everything is marked until it is shown.
	needs    Position
	neededAt local.Time
}

// sighting is a position that the master had at two times, and between them.
type sighting struct {
	Position
	first, last local.Time
}

// standing is what reads go by. It is replaced, never changed.
type standing struct {
	// inUse says that the feed belongs at the replica, and reads too while the master is up.
	inUse bool
	// sound says that the replica has every write that is not marked since caughtUp.
	sound    bool
	caughtUp local.Time
	server   string
	// era changes when any of that is lost, so that the replies under way are not believed.
	era uint64
}

// UseReplica comes before Configure and Start, if the configuration has a replica.
func (r *Redis) UseReplica(cfg *conf.Upstream) error {
	untracked := *cfg
	untracked.Tracking = false // its links vouch for nothing
	rp := &replica{redis: r, wake: make(chan struct{}, 1)}
	rp.standing.Store(new(standing))
	own, err := New(&untracked, r.cache, replicaEvents{r.events, rp}, r.log)
	if err != nil {
		return err
	}
	own.replicaOf = r
	rp.server = own.unconnected(cfg.Addr)
	own.routes.Store(&routes{masters: []*Master{rp.server}})
	r.replica = rp
	return nil
}

// replicaEvents takes what the replica's links learn, which says nothing of the copies.
type replicaEvents struct {
	Events
	replica *replica
}

func (e replicaEvents) Down()   { e.replica.doubt() }
func (e replicaEvents) Up(bool) { e.replica.hurry() }

func (rp *replica) hurry() { change.Poke(rp.wake) }

// doubt stops reads until the replica has said where it is again.
func (rp *replica) doubt() {
	rp.update(func(now local.Time) { rp.ofReplica, rp.doubted = replication{}, now })
	rp.hurry()
}

// update makes a change under the lock, draws the conclusions, and releases whoever waited for them.
func (rp *replica) update(change func(now local.Time)) {
	rp.mu.Lock()
	now, wasInUse := local.Now(), rp.inUse
	change(now)
	rp.advance()
	rp.judge(now)
	released := rp.release(now)
	rp.publish()
	left := wasInUse && !rp.inUse
	rp.mu.Unlock()
	if left {
		rp.redis.events.Unheard("")
	}
	runAll(released)
}

// advance takes the replica past the positions that it has shown.
func (p *progress) advance() {
	for len(p.ahead) > 0 && p.ofReplica.shows(p.ahead[0].Position) {
		p.reached(p.ahead[0].Position)
		p.caughtUp, p.ahead = p.ahead[0].last, p.ahead[1:]
	}
	switch {
	case p.needs.ID == p.has.ID && p.ofReplica.shows(p.needs):
		p.reached(p.needs)
		p.needs = Position{}
	case p.has.Known() && p.caughtUp > p.neededAt: // as after a failover, which may have lost it
		p.needs = Position{}
	}
}

func (p *progress) reached(at Position) {
	if !p.has.Includes(at) {
		p.has = at
	}
}

// require has everything marked until the replica shows a position. It needs the lock.
func (rp *replica) require(at Position, now local.Time) {
	switch {
	case rp.has.Includes(at), rp.needs.Includes(at):
	case !at.Known(), rp.needs.Known() && rp.needs.ID != at.ID:
		rp.mark(&rp.markers.everything)
	default:
		rp.needs, rp.neededAt = at, now
	}
}

// allMarked needs the lock.
func (rp *replica) allMarked() bool {
	return rp.needs.Known() || rp.markers.everything.since(rp.caughtUp)
}

// publish needs the lock.
func (rp *replica) publish() {
	old := rp.standing.Load()
	next := standing{
		inUse: rp.inUse, caughtUp: rp.caughtUp, server: rp.ofReplica.server, era: old.era,
		sound: !rp.needs.Known() && rp.ofReplica.shows(rp.has),
	}
	if old.sound && !next.sound || old.inUse != next.inUse || old.server != next.server {
		next.era++
	}
	if next != *old {
		rp.standing.Store(&next)
	}
	if old.inUse != next.inUse {
		for _, m := range rp.redis.Masters() {
			m.feed.close(errMoved)
		}
	}
	if old.sound != next.sound || old.inUse != next.inUse {
		rp.redis.Changed.Notify()
	}
}

var errMoved = errors.New("the reports are to come from another server")

// run keeps asking both servers.
func (rp *replica) run() {
	r := rp.redis
	rp.server.Link(0)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for changed := r.Changed.Next(); ; {
		select {
		case <-r.ctx.Done():
			return
		case <-changed: // the master may be back
			changed = r.Changed.Next()
		case <-rp.wake:
		case <-timer.C:
		}
		r.catalog.CompareAndSwap(nil, rp.server.redis.Catalog()) // for a node that has started in an outage
		var ofMaster, ofReplica time.Duration
		rp.resting.Store(true)
		rp.update(func(local.Time) { ofMaster, ofReplica = rp.pauses() })
		rp.askMaster(ofMaster)
		rp.askReplica(ofReplica)
		timer.Reset(max(min(local.Time(rp.asked.Load()).Add(ofMaster).Sub(local.Now()), ofReplica), min(ofMaster, markedPause)/2))
	}
}

// pauses is how often each server is to be asked now. It needs the lock.
func (rp *replica) pauses() (ofMaster, ofReplica time.Duration) {
	rest, asked := max(rp.redis.cfg.Timeout/5, time.Millisecond), local.Time(rp.asked.Load())
	ofMaster, ofReplica = rest, rest
	switch masterUp := !rp.redis.AnyMaster().down(); {
	case masterUp && (rp.latestWait > asked || rp.inUse && rp.faultSince > asked):
		ofMaster = urgentPause
	case masterUp && rp.markers.latest.since(asked):
		ofMaster = min(markedPause, rest)
		rp.resting.Store(false)
	}
	switch {
	case rp.server.down():
	case len(rp.trying)+len(rp.waiting) > 0, rp.ofReplica.asked == 0:
		ofReplica = urgentPause
	case (len(rp.ahead) > 0 || rp.needs.Known()) && rp.fault == "":
		ofReplica = min(markedPause, rest)
	}
	return ofMaster, ofReplica
}

// askMaster asks for its position, unless that was done within the pause. Many questions may be under way, since it is far.
func (rp *replica) askMaster(pause time.Duration) {
	now, last := local.Now(), rp.asked.Load()
	if last != 0 && now.Sub(local.Time(last)) < pause {
		return
	}
	rp.mu.Lock()
	m := rp.redis.AnyMaster() // after now, so that it is the one that took the writes before it
	asks := rp.asking < mostAsking && rp.asked.CompareAndSwap(last, int64(now))
	if asks {
		rp.asking++
	}
	rp.mu.Unlock()
	if !asks {
		return
	}
	m.Link(0).Send(&Call{Wire: replicationInfo, Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		rp.update(func(ended local.Time) {
			switch rp.asking--; {
			case err != nil || m.retired() || NotServing(replies[0]):
				rp.questionFailed(ended)
			case now > rp.ofMaster.asked:
				rp.ofMaster = parseReplication(replies[0])
				rp.ofMaster.asked = now
				rp.sighted(rp.ofMaster)
			}
		})
		if err == nil {
			rp.hurry()
		}
	})})
}

func (p *progress) sighted(master replication) {
	p.ahead = slices.DeleteFunc(p.ahead, func(s sighting) bool { return s.ID != master.ID })
	switch n := len(p.ahead); {
	case !master.isMaster: // it may lack writes itself
	case n == mostSightings || n > 0 && p.ahead[n-1].Position == master.Position:
		p.ahead[n-1].Position, p.ahead[n-1].last = master.Position, master.asked
	default:
		p.ahead = append(p.ahead, sighting{master.Position, master.asked, master.asked})
	}
}

// askReplica is askMaster for the replica, with one question at a time.
func (rp *replica) askReplica(pause time.Duration) {
	rp.mu.Lock()
	now := local.Now()
	asks := !rp.polling && (rp.polled == 0 || now.Sub(rp.polled) >= pause)
	if asks {
		rp.polling, rp.polled = true, now
	}
	rp.mu.Unlock()
	if !asks {
		return
	}
	call := &Call{Wire: replicationInfo, Count: 1, Stay: true}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		rp.update(func(local.Time) {
			if rp.polling = false; err == nil && now > rp.doubted {
				rp.ofReplica = parseReplication(replies[0])
				rp.ofReplica.asked, rp.ofReplica.server = now, call.by.runID()
			}
		})
	})
	rp.server.Link(0).Send(call)
}
