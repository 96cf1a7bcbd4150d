package upstream

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Master is one Redis server that holds keys, and the connections to it.
type Master struct {
	redis  *Redis
	addr   string // empty while the master is not known
	ctx    context.Context
	cancel context.CancelFunc

	feed         *feed
	links        atomic.Pointer[map[int]*Link]
	epoch        atomic.Uint64
	downLinks    atomic.Int32
	witnessSince atomic.Int64 // a local.Time
	// importing says that it holds keys although it owns no slot. Redis.routesMu covers it.
	importing bool

	demotion demotion
	hearing  hearing
	// unreachable is a pipe that fails every call.
	unreachable *pipe
	nowhere     *Link // see None

	mu       sync.Mutex
	idle     []*pipe
	borrowed map[*pipe]bool // whether it may be lent again
}

func (r *Redis) newMaster(addr string) *Master {
	m := r.unconnected(addr)
	m.Link(0)
	r.spawn(m.feed.run)
	return m
}

func (r *Redis) unconnected(addr string) *Master {
	m := &Master{redis: r, addr: addr, borrowed: make(map[*pipe]bool)}
	m.ctx, m.cancel = context.WithCancel(r.ctx)
	m.beginEpoch()
	m.unreachable = m.newPipe(0, resp.RESP3)
	m.unreachable.close(errClosed)
	m.links.Store(&map[int]*Link{})
	m.feed = newFeed(m)
	return m
}

// Addr is where the master listens.
func (m *Master) Addr() string { return m.addr }

// Epoch changes whenever a shared connection to the server is lost, after which it may
// have lost writes too. No two masters ever have the same.
func (m *Master) Epoch() uint64 { return m.epoch.Load() }

func (m *Master) beginEpoch() { m.epoch.Store(m.redis.epochs.Add(1)) }

// Witness reports whether the master holds the key, in database 0, as seen on a connection that is no younger than
// since. If a newer one has written the key, the address has led to one server for all connections between them.
func (m *Master) Witness(name string, since local.Time) bool {
	a := begin(m.Link(0), Call{Wire: slices.Concat(resp.AppendCommand(nil, "PTTL", name), hello), Count: 2}, keepWaiting)
	ttl, err := a.result()
	return err == nil && number(ttl) != -2 && roleOf(a.replies[1]) == "master" && m.witnessSince.Load() <= int64(since)
}

// Link is the shared link for a database, made at its first use.
func (m *Master) Link(db int) *Link {
	if l := (*m.links.Load())[db]; l != nil {
		return l
	}
	if m.nowhere != nil {
		return m.nowhere
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	links := maps.Clone(*m.links.Load())
	if links[db] == nil {
		l := m.newLink(db)
		first := l.renew()
		links[db] = l
		m.links.Store(&links)
		m.redis.spawn(func() { l.run(first) })
	}
	return links[db]
}

// Links lists those that have been made, in no order.
func (m *Master) Links() []*Link { return slices.Collect(maps.Values(*m.links.Load())) }

func (m *Master) down() bool { return m.Link(0).Down() }

func (m *Master) retired() bool { return m.ctx.Err() != nil }

// retire lets the calls under way finish, and ends those that might wait for
// ever. From now on no new connection is made: see pipe.dial.
func (m *Master) retire() {
	m.cancel()
	for _, l := range *m.links.Load() {
		l.copies.pipe.Load().drain()
		l.eachOther((*pipe).drain)
	}
	m.feed.close(errRetired)
	m.closeIdle()
	// A blocked call may have been dialled to the new master, which may be handing it a job.
	// See TestJobIsNotLostWhenItsWorkerReachedTheNewMasterFirst.
	for _, p := range m.onLoan() {
		switch {
		case !p.patient && p.login != Login{}: // a user's script, which may have taken one too
			p.drain()
		case !p.patient || p.stream != nil:
			p.close(errRetired)
		case !m.demotion.confirmed.Load(): // a demoted server has ended its blocked calls itself
			Private{pipe: p}.HangUp()
			time.AfterFunc(m.redis.cfg.Timeout, func() { p.close(errRetired) })
		}
	}
}

func (m *Master) onLoan() []*pipe {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.borrowed))
}

func (m *Master) closeBorrowed(cause error, which func(*pipe) bool) {
	for _, p := range m.onLoan() {
		if which(p) {
			p.close(cause)
		}
	}
}

func (m *Master) closeIdle() {
	m.mu.Lock()
	idle := m.idle
	m.idle = nil
	m.mu.Unlock()
	for _, p := range idle {
		p.close(errClosed)
	}
}
