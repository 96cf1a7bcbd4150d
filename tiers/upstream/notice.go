package upstream

import "tiercache/internal/resp"

// noticeChannel reaches every node before the same Redis, in a cluster or not.
const noticeChannel = ourPrefix + "notices"

// Shard channels are used where they can be, since an application's PSUBSCRIBE * does not
// hear them. On Redis Cluster they would end whenever their slot moved.

func (r *Redis) subscribeCommand() string {
	if r.Clustered() {
		return "SUBSCRIBE"
	}
	return "SSUBSCRIBE"
}

func (r *Redis) publishCommand() string {
	if r.Clustered() {
		return "PUBLISH"
	}
	return "SPUBLISH"
}

// Publish has Redis hand a message to the Events of every node that it serves, this one too. It may be lost.
func (l *Link) Publish(message []byte) {
	if !l.master.feed.unlimited.Load() { // or it would only be refused
		sendUnawaited(l.Writes(), l.master.redis.publishCommand(), noticeChannel, string(message))
	}
}

// pair lets the feed vouch for the link's copies, once the two are known to reach the same
// server. Behind a balancer one replica could report a change that another has yet to apply.
func (l *Link) pair() {
	f, r, own := l.master.feed, l.master.redis, l.copies.pipe.Load()
	f.mu.Lock()
	conn, channel, asked := f.pipe, f.channel, l.askedAbout
	l.askedAbout = conn
	f.mu.Unlock()
	if conn != asked && conn != nil && l.followsRole() {
		f.askIfReached(own, !f.unlimited.Load(), func(reached, _ bool) {
			if reached {
				f.countable.Store(true)
				for _, each := range *l.master.links.Load() {
					each.eachOther(each.checkSameServer) // they may have been made while there was no feed
				}
			}
		})
	}
	switch {
	case conn == nil || conn == asked || !r.cfg.Tracking:
	case r.Clustered() || f.unlimited.Load() || conn.master != l.master: // for a replica, see feed.misplaced
		l.paired(conn, own)
	default:
		wire := resp.AppendCommand(nil, r.publishCommand(), channel, "")
		own.Send(&Call{Wire: wire, Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
			switch {
			case err != nil || NotServing(replies[0]):
				l.unpair()
			case replies[0].IsError() || number(replies[0]) > 0:
				l.paired(conn, own)
			case !conn.closed():
				r.warnOfSeveralServers.Do(func() {
					r.log.Warn("no copy is fresh until the node's connections reach the same server", "addr", l.master.addr, "db", l.db, "cause", errElsewhere)
				})
				if l.db == 0 {
					conn.close(errElsewhere)
				}
			}
		})})
	}
}

func (l *Link) paired(conn, own *pipe) {
	f := l.master.feed
	f.mu.Lock()
	switch {
	case f.pipe != conn: // the feed has moved, and may be paired again already
	case own.closed():
		l.pairedWith, l.askedAbout = nil, nil
	default:
		l.pairedWith = conn
		l.source.Resume(conn.began)
	}
	f.vouchFor(l)
	f.mu.Unlock()
	l.master.redis.Changed.Notify()
}

func (l *Link) unpair() {
	f := l.master.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	l.pairedWith, l.askedAbout = nil, nil
	f.vouchFor(l)
}

// listens reports whether the feed speaks for the link, and has it do so now.
func (l *Link) listens() bool {
	f := l.master.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	f.vouchFor(l)
	return f.pipe != nil && l.pairedWith == f.pipe && f.pipe.master == l.master.reporter()
}
