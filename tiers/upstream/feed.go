package upstream

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/change"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// ticksBehind is how many ticks, which make one timeout, reports may keep a heartbeat waiting.
const ticksBehind = 5

var (
	errBehind    = errors.New("its reports come faster than this node takes them")
	errElsewhere = errors.New("the address leads to several servers")
)

// feed is the connection on which a master reports changed keys, for all its databases.
//
// Redis queues reports without limit, and evicts its data to make room for them.
// So they have a connection to themselves, which is also subscribed to a channel:
// Redis closes a subscriber that does not read, and no command is lost with it.
// See TestFrozenNodeCostsRedisNoKeys.
type feed struct {
	master *Master
	wake   chan struct{} // the master is up

	prefixes atomic.Pointer[[]*prefix]
	shunned  atomic.Pointer[[]shunned]
	refused  atomic.Bool // Redis refuses tracking
	// unlimited says that Redis refuses the subscription.
	unlimited atomic.Bool
	// countable says that Redis tells a connection whether the feed is its subscriber.
	countable atomic.Bool
	stuck     stuckFeeds

	mu      sync.Mutex
	pipe    *pipe  // nil unless it is connected
	channel string // which only this connection is subscribed to

	pinged     local.Time // when the unanswered heartbeat left, or 0
	covered    local.Time // its answer follows the reports of the writes before this
	freshUntil local.Time
	behind     int      // ticks since it left, in which reports arrived
	reported   bool     // since the last tick
	waiting    []func() // for that heartbeat
	queued     []func() // for the next
	noisiest   *prefix  // when it fell behind
	// ticked and pausedAt tell of a pause of this process, until a heartbeat that left after it is answered.
	ticked, pausedAt local.Time
}

func newFeed(m *Master) *feed {
	f := &feed{master: m, wake: make(chan struct{}, 1)}
	f.prefixes.Store(new([]*prefix))
	f.want(nil)
	return f
}

// run keeps the feed connected while its master is up, until that is retired.
func (f *feed) run() {
	m := f.master
	for pause := time.Duration(0); !m.retired(); {
		var retry <-chan time.Time
		if !m.down() {
			p := m.reporter().newPipe(0, resp.RESP3)
			p.keeper = f
			cause := p.run()
			if pause = nextPause(pause, p); errors.Is(cause, errElsewhere) {
				pause = time.Second
			} else if errors.Is(cause, errMoved) {
				pause = 0
			}
			retry = time.After(pause)
		}
		select {
		case <-m.ctx.Done():
		case <-f.wake:
		case <-retry:
		}
	}
}

// masterIsUp starts the feed again after an outage. Reads wait for it once more.
func (f *feed) masterIsUp() {
	f.mu.Lock()
	if f.pipe == nil {
		f.renewPrefixes(nil)
	}
	f.mu.Unlock()
	change.Poke(f.wake)
}

// close ends the present connection.
func (f *feed) close(cause error) {
	if p := f.doubt(); p != nil {
		p.close(cause)
	}
}

// doubt is doubtIfBehind for a caller without the lock. It returns the present connection, or nil.
func (f *feed) doubt() *pipe {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.doubtIfBehind()
	return f.pipe
}

// doubtIfBehind comes before the connection's end. If this node was not keeping up, reports were lost
// with it, whether or not Redis is still there. See TestThawedNodeServesNothingThatItMissed. It needs the lock.
func (f *feed) doubtIfBehind() {
	if f.notePause(); f.pipe != nil && !f.off() && (f.pausedAt != 0 || f.noisiest != nil) {
		for _, l := range *f.master.links.Load() {
			l.source.Resume(local.Now())
		}
	}
}

func (f *feed) notePause() {
	now := local.Now()
	if now.Sub(f.ticked) > 2*f.master.redis.cfg.Timeout {
		f.pausedAt = now
	}
	f.ticked = now
}

// giveUpIfOwn ends a connection that Redis is closing for being behind, if it is this node's.
func (f *feed) giveUpIfOwn(id int64) {
	f.mu.Lock()
	own := f.pipe != nil && f.pipe.id.Load() == id
	if own {
		f.blameNoisiest()
	}
	f.mu.Unlock()
	if own {
		f.close(errBehind)
	}
}

func (f *feed) blameNoisiest() {
	if prefixes := *f.prefixes.Load(); len(prefixes) > 0 {
		f.noisiest = slices.MaxFunc(prefixes, func(a, b *prefix) int { return cmp.Compare(a.recent, b.recent) })
	}
}

// handshake finds out what Redis allows. Tracking is turned off again, since it costs Redis something for every write.
func (f *feed) handshake() (commands [][]string) {
	r := f.master.redis
	if r.cfg.Tracking {
		commands = append(commands, trackingOn(ourPrefix+"check"), trackingOff)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.channel = ourPrefix + "feed:" + rand.Text()
	// The channel that has messages comes last, or one could pass for a reply.
	return append(commands, []string{r.subscribeCommand(), f.channel}, []string{r.subscribeCommand(), noticeChannel})
}

// shookHands takes the replies to handshake.
func (f *feed) shookHands(replies []resp.Value) {
	r, subscribed := f.master.redis, replies[len(replies)-2]
	if r.cfg.Tracking {
		f.setRefused(replies[0])
	}
	if denied := subscribed.IsError(); f.unlimited.Swap(denied) != denied && denied && !f.off() {
		r.log.Error("Redis refuses the node's subscription, so it would queue reports without limit if this node froze: run tiercache check",
			"addr", f.master.addr, "reply", subscribed.String())
	}
}

func (f *feed) connected(p *pipe) {
	f.mu.Lock()
	f.pipe, f.ticked, f.pausedAt = p, local.Now(), 0
	f.ask(false)
	f.ping()
	f.mu.Unlock()
	if cause := f.misplaced(p); cause != nil {
		p.close(cause)
		return
	}
	for _, l := range *f.master.links.Load() {
		l.pair()
	}
}

func (f *feed) lost(p *pipe, cause error) {
	m := f.master
	f.mu.Lock()
	f.doubtIfBehind()
	released := slices.Concat(f.waiting, f.queued)
	f.pipe, f.pinged, f.freshUntil, f.waiting, f.queued = nil, 0, 0, nil, nil
	f.vouchForAll()
	noisiest := f.noisiest
	if f.noisiest = nil; p.began != 0 {
		f.renewPrefixes(noisiest)
	} else {
		for _, unasked := range *f.prefixes.Load() {
			unasked.answer()
		}
	}
	f.mu.Unlock()
	runAll(released)
	if noisiest != nil {
		m.redis.log.Warn("keeping no copies under a prefix for now", "addr", m.addr, "prefix", noisiest.text, "for", muteTime, "cause", cause)
	}
	if p.began != 0 && !f.off() {
		m.redis.events.Down()
	}
}

func runAll(waiters []func()) {
	for _, waiter := range waiters {
		waiter()
	}
}

func (*feed) heardRefusal(*Call, resp.Value) {}

func (f *feed) tick(p *pipe, _ time.Duration) error {
	r, now := f.master.redis, local.Now()
	if f.master.retired() {
		return errRetired
	}
	if p.began == 0 {
		return nil
	}
	if f.misplaced(p) != nil {
		return errMoved
	}
	f.mu.Lock()
	if f.notePause(); f.pinged != 0 && f.reported {
		f.behind++
	}
	if f.reported = false; f.behind >= ticksBehind {
		f.blameNoisiest()
		f.mu.Unlock()
		return errBehind
	}
	var released []func()
	if f.overdue() {
		released, f.waiting, f.queued = slices.Concat(f.waiting, f.queued), nil, nil
	}
	givenUp, muted := f.review(now)
	f.ping()
	f.mu.Unlock()

	runAll(released)
	if !f.off() {
		f.lookForStuckFeeds()
	}
	for _, text := range givenUp {
		r.events.Unheard(text)
	}
	if muted {
		r.events.Down()
	}
	return nil
}

// overdue reports that no copy is fresh, nor can be before another heartbeat leaves.
func (f *feed) overdue() bool {
	return f.pinged != 0 && local.Now().Sub(f.pinged) >= f.master.redis.cfg.Timeout
}

// ping sends a heartbeat, unless one is under way. Its answer follows the reports of every write that
// was acknowledged before it left, so it vouches for the copies until timeout after that. It needs the lock.
func (f *feed) ping() {
	if f.pinged != 0 {
		return
	}
	f.pinged, f.behind, f.waiting, f.queued = local.Now(), 0, f.queued, nil
	if f.covered = f.pinged; f.pipe.master != f.master {
		f.covered = min(f.pinged, f.master.redis.replica.standing.Load().caughtUp)
	}
	f.pipe.Send(&Call{Wire: ping, Count: 1, Receiver: ReceiverFunc(func(_ []resp.Value, err error) {
		if err == nil { // even an error reply comes in its turn
			f.ponged()
		}
	})})
}

func (f *feed) ponged() {
	f.mu.Lock()
	released := f.waiting
	if f.pinged >= f.pausedAt {
		f.pausedAt = 0
	}
	f.pinged, f.freshUntil, f.waiting = 0, f.covered.Add(f.master.redis.cfg.Timeout), nil
	f.vouchForAll()
	for _, p := range *f.prefixes.Load() {
		p.recent = 0
	}
	if len(f.queued) > 0 {
		f.ping()
	}
	f.mu.Unlock()
	runAll(released)
}

// AfterReports runs then once no copy is fresh that a write acknowledged before now has outdated. then never blocks.
// Before a replica that covers only the writes that it has applied: see AfterReplica. A later report removes a copy that is
// made of a fill, which costs one read of the replica.
func (m *Master) AfterReports(then func()) {
	f := m.feed
	f.mu.Lock()
	needless := f.pipe == nil || f.off() || f.overdue() || len(*f.prefixes.Load()) == 0
	if !needless {
		f.queued = append(f.queued, then)
		f.ping()
	}
	f.mu.Unlock()
	if needless {
		then()
	}
}

// AwaitReports is AfterReports for a goroutine that may wait.
func (m *Master) AwaitReports() {
	heard := make(chan struct{})
	m.AfterReports(func() { close(heard) })
	<-heard
}

func (f *feed) vouchForAll() {
	for _, l := range *f.master.links.Load() {
		f.vouchFor(l)
	}
}

// vouchFor keeps a link's copies fresh for as long as the heartbeat allows. It needs the lock.
func (f *feed) vouchFor(l *Link) {
	switch {
	case !f.master.redis.cfg.Tracking:
	case f.pipe != nil && l.pairedWith == f.pipe && !f.refused.Load():
		l.source.Vouch(f.freshUntil)
	default:
		l.source.Vouch(0)
	}
}

func (f *feed) pushed(from *pipe, push resp.Value) {
	parts, r := push.Elements(), f.master.redis
	switch {
	case len(parts) == 3 && parts[2].Kind() == '$' && parts[1].String() == noticeChannel:
		if !r.Clustered() || f.master == r.AnyMaster() { // on Redis Cluster every master has it
			r.events.Notice(parts[2].Bytes())
		}
	case len(parts) != 2 || string(parts[0].Bytes()) != "invalidate":
	case parts[1].IsNull():
		if from.master == f.master {
			r.MarkEverything()
		} else { // it may be loading another master's data
			r.replica.doubt()
		}
		r.events.Flushed()
	default:
		keys := parts[1].Elements()
		if from.master == f.master && r.replica != nil { // a value that is known to be replaced must not come back from there
			for _, key := range keys {
				r.Mark(key.String())
			}
		}
		f.changed(keys)
		f.countReports(len(push))
	}
}

// changed takes one prefix's keys. Redis does not say which database they are in.
func (f *feed) changed(keys []resp.Value) {
	if len(keys) == 0 {
		return
	}
	f.mu.Lock()
	f.reported = true
	if p := f.prefixOf(keys[0].String()); p != nil {
		p.needless, p.recent = p.needless+len(keys), p.recent+len(keys)
		p.trial.reports += len(keys)
	}
	f.mu.Unlock()
	for db := range *f.master.links.Load() {
		for _, key := range keys {
			if name := key.Bytes(); !IsOurs(name) {
				f.master.redis.events.Changed(db, name)
			}
		}
	}
}
