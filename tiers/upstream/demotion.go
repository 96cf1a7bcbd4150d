package upstream

import (
	"cmp"
	"context"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// A managed Redis fails over behind one address: the old master stays up as a replica,
// and only new connections reach the new one. See TestDemotedMasterIsLeftForTheNewOne.

// longestRolePause is between two dials, for a server that stays a replica.
const longestRolePause = 2 * time.Second

// demotedNews tells other nodes, in place of a Sentinel's claim, that the address has a new master.
var demotedNews = resp.AppendCommand(nil, "demoted")

func (r *Redis) hasOneAddress() bool { return r.cfg.Sentinel == nil && !r.Clustered() }

func (l *Link) followsRole() bool { return l.db == 0 && l.master.redis.hasOneAddress() }

func roleOf(hello resp.Value) string { return hello.Field("role").String() }

// checkRole follows a READONLY, which may be a script's own, without waiting for the next heartbeat.
func (m *Master) checkRole() {
	if !m.redis.hasOneAddress() || m.seeking.Load() || !m.checkingRole.CompareAndSwap(false, true) {
		return
	}
	m.Link(0).Send(&Call{Wire: hello, Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if m.checkingRole.Store(false); err == nil {
			m.heardRole(replies[0])
		}
	})})
}

// heardRole takes the reply to a HELLO on the link of database 0.
func (m *Master) heardRole(hello resp.Value) {
	r, now := m.redis, local.Now()
	if roleOf(hello) != "replica" {
		m.replicaSince = 0
		return
	}
	m.replicaSince = cmp.Or(m.replicaSince, now)
	if !m.seeking.CompareAndSwap(false, true) {
		return
	}
	pause := min(now.Sub(m.replicaSince)/20, longestRolePause)
	r.spawn(func() {
		defer m.seeking.Store(false)
		if m.addressLeadsToAMaster() {
			r.leave(m, true)
		}
		select {
		case <-m.ctx.Done():
		case <-time.After(pause):
		}
	})
}

func (m *Master) addressLeadsToAMaster() bool {
	r := m.redis
	ctx, cancel := context.WithTimeout(m.ctx, r.lookupTimeout())
	defer cancel()
	conn, err := r.dial(ctx, cmp.Or(r.cfg.Network, "tcp"), m.addr)
	if err != nil {
		return false
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	replies, err := exchange(conn, [][]string{r.helloCommand(resp.RESP3)})
	return err == nil && roleOf(replies[0]) == "master"
}

// leave replaces every connection to a demoted master. Other nodes are told first, as in adopt.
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
	r.log.Info("Redis has become a replica, so the node dials its address again", "addr", m.addr)
	next := soleMaster(m.addr)
	next.redial = true
	r.setRoutes(next)
}

// hearOfDemotion asks for the role at once, since the next read may be of a write that the replica lacks.
func (r *Redis) hearOfDemotion() {
	m, role := r.Masters()[0], make(chan string, 1)
	if m.down() {
		return
	}
	m.Link(0).Send(&Call{Wire: hello, Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err == nil {
			role <- roleOf(replies[0])
		}
	})})
	select {
	case said := <-role:
		if said == "replica" {
			r.leave(m, false)
		}
	case <-time.After(r.cfg.Timeout / 2):
	}
}
