package upstream

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// A managed Redis fails over behind one address: the old master stays up as a replica,
// and only new connections reach the new one. See TestDemotedMasterIsLeftForTheNewOne.

// The pauses between two dials: while clients are being refused, and for a server that stays a replica.
const (
	shortestRolePause = 10 * time.Millisecond
	longestRolePause  = 2 * time.Second
)

type demotion struct {
	replicaSince       local.Time // the reader's own, of database 0
	wasMaster, seeking atomic.Bool
	confirmed          atomic.Bool // that it is a replica, by its last answer

	mu     sync.Mutex // held during a dial
	sought local.Time // when the last began
}

// demotedNews tells other nodes, in place of a Sentinel's claim, that the address has a new master.
var demotedNews = resp.AppendCommand(nil, "demoted")

func (r *Redis) hasOneAddress() bool {
	return r.cfg.Sentinel == nil && !r.Clustered() && r.replicaOf == nil
}

func (l *Link) followsRole() bool { return l.db == 0 && l.master.redis.hasOneAddress() }

func roleOf(hello resp.Value) string { return hello.Field("role").String() }

// heardRole takes the reply to a heartbeat's HELLO.
func (m *Master) heardRole(hello resp.Value) {
	d, now := &m.demotion, local.Now()
	if roleOf(hello) != "replica" {
		d.replicaSince = 0
		d.wasMaster.Store(true)
		d.confirmed.Store(false)
		return
	}
	d.replicaSince = cmp.Or(d.replicaSince, now)
	if !d.seeking.CompareAndSwap(false, true) {
		return
	}
	pause := min(now.Sub(d.replicaSince)/20, longestRolePause)
	m.redis.spawn(func() {
		defer d.seeking.Store(false)
		m.seek(now)
		select {
		case <-m.ctx.Done():
		case <-time.After(pause):
		}
	})
}

// SeekMaster comes before a client is told READONLY of a command that left at the given time.
// A client that then connects again, and repeats the command, would have reached the new master.
func (r *Redis) SeekMaster(sent local.Time) {
	if m := r.Masters()[0]; m.demotion.wasMaster.Load() {
		m.seek(sent)
	}
}

// seek moves to the master that the address leads to, unless that has been tried since the given time.
func (m *Master) seek(since local.Time) {
	d := &m.demotion
	d.mu.Lock()
	defer d.mu.Unlock()
	if m.retired() || d.sought > since {
		return
	}
	time.Sleep(d.sought.Add(shortestRolePause).Sub(local.Now()))
	if d.sought = local.Now(); m.isReplica() && m.addressLeadsToAMaster() {
		m.redis.leave(m, true)
	}
}

// isReplica asks the server now.
func (m *Master) isReplica() bool {
	if m.down() {
		return false
	}
	replica := make(chan bool, 1)
	m.Link(0).Send(&Call{Wire: hello, Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		replica <- err == nil && roleOf(replies[0]) == "replica"
	})})
	select {
	case is := <-replica:
		m.demotion.confirmed.Store(is)
		return is
	case <-time.After(m.redis.cfg.Timeout / 2):
		return false
	}
}

func (m *Master) addressLeadsToAMaster() bool {
	r := m.redis
	ctx, cancel := context.WithTimeout(m.ctx, r.lookupTimeout())
	defer cancel()
	conn, hello, err := r.sayHello(ctx, m.addr)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return roleOf(hello) == "master"
}

// checkSameServer is the first call on a shared pipe that is made later than the link. The address may lead to a
// new master by now, while the old one has not been demoted: reads must not stay on one as writes go to the other.
// See TestReadsAndWritesStayTogetherWhenTheAddressMoves.
func (l *Link) checkSameServer(p *pipe) {
	m := l.master
	m.feed.askIfReached(p, m.feed.countable.Load(), func(reached, known bool) {
		switch {
		case reached:
		case known && p.isMaster:
			m.redis.leave(m, true)
		case p == l.copies.pipe.Load(): // it has replaced the first, and proves nothing of the others
			l.unpair()
			l.pair()
			l.outlastOthers(p)
		}
	})
}

// askIfReached tells answer whether p leads to the feed's server, if that can be known. Unlike a PUBLISH, a pause does not hold it back.
func (f *feed) askIfReached(p *pipe, allowed bool, answer func(reached, known bool)) {
	f.mu.Lock()
	conn, wire := f.pipe, resp.AppendCommand(nil, "PUBSUB", "SHARDNUMSUB", f.channel)
	f.mu.Unlock()
	if conn == nil || conn.master != f.master || !allowed {
		answer(false, false)
		return
	}
	p.Send(&Call{Wire: wire, Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err == nil {
			counts := replies[0].Elements()
			answer(len(counts) == 2 && number(counts[1]) > 0, !replies[0].IsError() && !conn.closed())
		}
	})})
}

// leave replaces every connection to a master that has been replaced. Other nodes are told first, as in adopt.
func (r *Redis) leave(m *Master, tellPeers bool) {
	s := &r.sentinels
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.retired() {
		return
	}
	if tellPeers && s.tell != nil {
		s.tell(demotedNews)
	}
	r.log.Info("the address has a new master, so the node dials it again", "addr", m.addr)
	next := soleMaster(m.addr)
	next.redial = true
	r.setRoutes(next)
}

// hearOfDemotion acts at once, since the next read may be of a write that the replica lacks.
func (r *Redis) hearOfDemotion() {
	if m := r.Masters()[0]; m.isReplica() {
		r.leave(m, false)
	}
}
