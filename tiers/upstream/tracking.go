package upstream

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// What a feed has Redis report: the prefixes of the keys that the node reads, and no others.

const (
	// needlessReports is how many reports a prefix may cost while no key under it is in use.
	needlessReports = 10_000
	// muteTime is how long a prefix is given up when its reports come faster than the node takes them.
	muteTime = 30 * time.Second
)

// prefix is one that a feed wants reported on its present connection.
type prefix struct {
	text  string
	asked local.Time
	// answered is closed when Redis has taken the prefix, or the connection has ended.
	answered chan struct{}
	since    atomic.Int64 // a local.Time, from which Redis reports on it; 0 until then
	inUse    atomic.Bool
	// needed says that it is no longer optional, and hits is for its trial: see optional.go.
	needed atomic.Bool
	hits   atomic.Int64
	// neededUntil is a local.Time, when the last copy that a SET has left under it expires.
	neededUntil atomic.Int64
	// mutedUntil is set on a prefix that is wanted, but not asked for.
	mutedUntil local.Time

	// The feed's lock covers these.
	sent, optional bool
	trial          trial
	lastUsed       local.Time
	needless       int // reports since then
	recent         int // reports since the last heartbeat was answered
}

func newPrefix(text string) *prefix {
	now := local.Now()
	return &prefix{text: text, asked: now, lastUsed: now, trial: trial{began: now}, answered: make(chan struct{})}
}

// renewed is p, to be asked for again. It needs the feed's lock.
func (p *prefix) renewed() *prefix {
	next := newPrefix(p.text)
	next.optional = p.optional && !p.needed.Load()
	return next
}

func (p *prefix) answer() {
	select {
	case <-p.answered:
	default:
		close(p.answered)
	}
}

// prefixOf finds the prefix that covers a name, or nil.
func (f *feed) prefixOf(name string) *prefix {
	for _, p := range *f.prefixes.Load() {
		if strings.HasPrefix(name, p.text) {
			return p
		}
	}
	return nil
}

// Track comes before a command that may leave a copy of the key. For the first key
// of a kind it waits until Redis reports on it, or for the timeout.
func (l *Link) Track(name string) {
	f := l.master.feed
	if f.off() {
		return
	}
	p := f.prefixOf(name)
	if p == nil && !l.Down() {
		p = f.add(strings.Clone(familyOf(name)))
	}
	if p != nil && !p.needed.Load() {
		p.needed.Store(true)
	}
	l.use(p, name)
}

func (l *Link) use(p *prefix, name string) {
	if p != nil && !p.inUse.Load() {
		p.inUse.Store(true)
	}
	if p != nil && p.since.Load() == 0 && !l.Down() {
		l.master.feed.await(name)
	}
}

// KeepTracking keeps the key's prefix from being given up before the given time.
func (l *Link) KeepTracking(name string, until local.Time) {
	if p := l.master.feed.prefixOf(name); p != nil && int64(until) > p.neededUntil.Load() {
		p.neededUntil.Store(int64(until.Add(time.Second))) // so that most SETs only read it
	}
}

// await follows a name to a wider prefix, if one replaces its own meanwhile.
func (f *feed) await(name string) {
	for p, last := f.prefixOf(name), (*prefix)(nil); p != nil && p != last && p.mutedUntil == 0; p, last = f.prefixOf(name), p {
		select {
		case <-p.answered:
		case <-f.master.ctx.Done(): // a retired master's feed answers no more
			return
		case <-time.After(p.asked.Add(f.master.redis.cfg.Timeout).Sub(local.Now())):
			return
		}
		if f.master.down() {
			return
		}
	}
}

// Hearing is what the node will hear of the changes to a key.
type Hearing uint8

// The kinds of hearing.
const (
	Deaf      Hearing = iota // nothing, though it expects to hear of other keys
	Late                     // those from about now on
	Complete                 // all since the time that was asked about
	Untracked                // nothing, as of any key: tracking is off, or Redis refuses it
)

// Hears says what the node hears of the changes to a key, or to every key that begins with name.
func (l *Link) Hears(name string, since local.Time) Hearing {
	f := l.master.feed
	p := f.prefixOf(name)
	switch {
	case f.off():
		return Untracked
	case p == nil || p.mutedUntil != 0:
		return Deaf
	case p.since.Load() == 0 || local.Time(p.since.Load()) > since:
		return Late
	}
	return Complete
}

func (f *feed) off() bool { return !f.master.redis.cfg.Tracking || f.refused.Load() }

// add returns the prefix that covers text.
func (f *feed) add(text string) *prefix {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.want(append(f.texts(), text))
	return f.prefixOf(text)
}

func (f *feed) texts() (texts []string) {
	for _, p := range *f.prefixes.Load() {
		texts = append(texts, p.text)
	}
	return texts
}

// want replaces the prefixes with those that cover texts and the pinned ones. It needs the lock.
func (f *feed) want(texts []string) {
	pinned, exact := f.master.redis.pins.list()
	old := *f.prefixes.Load()
	var next []*prefix
	for _, text := range cover(append(texts, pinned...), exact) {
		if i := slices.IndexFunc(old, func(p *prefix) bool { return p.text == text }); i >= 0 {
			next = append(next, old[i])
		} else {
			next = append(next, newPrefix(text))
		}
	}
	f.prefixes.Store(&next)
	restart := false
	for _, p := range old {
		if !slices.Contains(next, p) {
			p.answer()
			restart = restart || p.sent
			if wider := f.prefixOf(p.text); wider != nil {
				wider.neededUntil.Store(max(wider.neededUntil.Load(), p.neededUntil.Load()))
			}
		}
	}
	f.ask(restart)
}

// ask sends the prefixes that Redis lacks. It cannot take one back, so that is a restart of
// tracking, which loses the reports of the same turn of its loop: no earlier copy stays fresh.
func (f *feed) ask(restart bool) {
	conn, asked := f.pipe, []*prefix(nil)
	if conn == nil || f.off() {
		return
	}
	var texts []string
	for _, p := range *f.prefixes.Load() {
		if p.mutedUntil == 0 && (restart || !p.sent) {
			p.sent, asked, texts = true, append(asked, p), append(texts, p.text)
		}
	}
	call := &Call{Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		switch {
		case err != nil: // perhaps within Send, where the lock is held
		case slices.ContainsFunc(replies, NotServing):
			conn.close(errClosed)
		default:
			f.taken(asked, restart, replies[len(replies)-1])
		}
	})}
	if restart {
		call.Wire, call.Count = resp.AppendCommand(nil, trackingOff...), 1
	}
	if len(texts) > 0 {
		call.Wire, call.Count = resp.AppendCommand(call.Wire, trackingOn(texts...)...), call.Count+1
	}
	if call.Count > 0 {
		conn.Send(call)
	}
}

var trackingOff = []string{"CLIENT", "TRACKING", "OFF"}

func trackingOn(prefixes ...string) []string {
	command := []string{"CLIENT", "TRACKING", "ON", "BCAST"}
	for _, text := range prefixes {
		command = append(command, "PREFIX", text)
	}
	return command
}

func (f *feed) taken(asked []*prefix, restart bool, reply resp.Value) {
	if reply.IsError() {
		f.setRefused(reply)
	}
	if restart || reply.IsError() {
		for _, l := range *f.master.links.Load() {
			l.source.Reconfirm(local.Now())
		}
		f.master.redis.events.Down()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range asked {
		p.since.CompareAndSwap(0, int64(local.Now()))
		p.answer()
	}
}

func (f *feed) setRefused(reply resp.Value) {
	if refused := reply.IsError(); f.refused.Swap(refused) != refused && refused {
		f.master.redis.log.Error("Redis refuses CLIENT TRACKING, so no copy is fresh: allow it, or set upstream.tracking to false",
			"addr", f.master.addr, "reply", reply.String())
	}
}

// renewPrefixes readies them for a new connection. It needs the lock.
func (f *feed) renewPrefixes(mute *prefix) {
	old := *f.prefixes.Load()
	next := make([]*prefix, len(old))
	for i, p := range old {
		next[i] = p.renewed()
		if next[i].mutedUntil = p.mutedUntil; p == mute {
			next[i].mutedUntil = local.Now().Add(muteTime)
		}
	}
	f.prefixes.Store(&next)
	for _, p := range old {
		p.answer()
	}
}

// review gives up the prefixes that cost Redis much and serve nobody, and takes muted ones up
// again. It returns those given up, and whether any was muted. It needs the lock.
func (f *feed) review(now local.Time) (givenUp []string, muted bool) {
	r, old := f.master.redis, *f.prefixes.Load()
	pinned, _ := r.pins.list()
	var kept []string
	for i, p := range old {
		if p.inUse.Swap(false) {
			p.lastUsed, p.needless = now, 0
		}
		if muted = muted || p.mutedUntil != 0; p.mutedUntil != 0 && now >= p.mutedUntil {
			next := slices.Clone(*f.prefixes.Load())
			next[i] = p.renewed()
			f.prefixes.Store(&next)
			f.ask(false)
		}
		// A copy that is being read is checked against Redis once in each max_age, which is a use.
		unused := p.needless >= needlessReports && now.Sub(p.lastUsed) > r.cache.MaxAge() && int64(now) > p.neededUntil.Load()
		if !slices.Contains(pinned, p.text) && (unused || f.failsTrial(p, now)) {
			givenUp, p.needless = append(givenUp, p.text), 0
		} else {
			kept = append(kept, p.text)
		}
	}
	if len(givenUp) > 0 {
		f.want(kept)
	}
	return givenUp, muted
}

// pins are the prefixes that every master reports on, whatever is read.
type pins struct {
	mu     sync.Mutex
	counts map[string]int
	exact  int
}

func (p *pins) list() (texts []string, exact int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.counts)), p.exact
}

func (p *pins) change(texts []string, exact bool, by int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts == nil {
		p.counts = make(map[string]int)
	}
	for _, text := range texts {
		if p.counts[text] += by; p.counts[text] == 0 {
			delete(p.counts, text)
		}
	}
	if exact {
		p.exact += by * len(texts)
	}
}

// Pin has every master report on the prefixes until unpin is called, and waits for that
// as Track does. With exact they are never widened, however many they are.
func (r *Redis) Pin(texts []string, exact bool) (unpin func()) {
	r.pins.change(texts, exact, 1)
	if routes := r.routes.Load(); routes != nil && r.cfg.Tracking {
		for _, m := range routes.all() {
			m.feed.mu.Lock()
			m.feed.want(m.feed.texts())
			m.feed.mu.Unlock()
		}
		for _, m := range routes.masters {
			for _, text := range texts {
				m.Link(0).Track(text)
			}
		}
	}
	return func() { r.pins.change(texts, exact, -1) }
}
