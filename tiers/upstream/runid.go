package upstream

import "tiercache/internal/resp"

// With a replica, each connection learns which server it has reached, since a position is only ever asked on one.

var serverID = []string{"INFO", "server"}

// runID is Redis's name for one run of one server. It is empty without a replica, or if Redis does not say.
func (p *pipe) runID() string {
	if id := p.server.Load(); id != nil {
		return *id
	}
	return ""
}

// replicaHandshake is what upstream.replica adds to a connection's handshake. A replica may refuse none of it.
func (p *pipe) replicaHandshake() [][]string {
	r := p.master.redis
	_, first := p.keeper.(*Link)
	switch {
	case r.replicaOf != nil && first && r.replicaOf.cfg.Tracking:
		return [][]string{serverID, trackingOn(ourPrefix + "check"), trackingOff}
	case r.replicaOf != nil, r.replica != nil && p.login == (Login{}):
		return [][]string{serverID}
	}
	return nil
}

// reached takes the reply to serverID. It stands in for checkSameServer, which needs the feed at the master.
func (p *pipe) reached(info resp.Value) {
	m, id := p.master, infoField(info.String(), "run_id")
	p.server.Store(&id)
	if m.reporter() == m || !m.redis.hasOneAddress() || !p.isMaster || id == "" {
		return
	}
	if first := m.Link(0).copies.pipe.Load(); !first.closed() && first.runID() != "" && first.runID() != id {
		m.redis.leave(m, true)
	}
}

// misplaced says why a feed's connection is not where its reports are to come from, or is nil.
func (f *feed) misplaced(p *pipe) error {
	if p.master != f.master.reporter() {
		return errMoved
	}
	if p.master == f.master {
		return nil
	}
	if polled := f.master.redis.replica.standing.Load().server; polled != "" && polled != p.runID() {
		return errElsewhere
	}
	return nil
}
