package upstream

import (
	"context"
	"strconv"
	"sync/atomic"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// serverInfo is what the node remembers about Redis, so that it can answer for it in an outage.
type serverInfo struct {
	version   atomic.Pointer[string]
	databases atomic.Int64
	catalog   atomic.Pointer[Catalog]
	learned   atomic.Pointer[pipe] // the connection that they were last asked on
}

var introduction = resp.AppendCommand(resp.AppendCommand(nil, "CONFIG", "GET", "databases"), "COMMAND")

func (i *serverInfo) setVersion(version string) { i.version.Store(&version) }

// Version is Redis's last known version, or empty.
func (i *serverInfo) Version() string {
	if version := i.version.Load(); version != nil {
		return *version
	}
	return ""
}

// Databases is how many databases Redis has; its default, if it will not say.
func (i *serverInfo) Databases() int {
	if n := i.databases.Load(); n > 0 {
		return int(min(n, local.MaxDB+1))
	}
	return 16
}

// Catalog lists Redis's commands. It is nil until Redis has been reached.
func (i *serverInfo) Catalog() *Catalog { return i.catalog.Load() }

// Relearn has the commands listed again, after a module was loaded or unloaded.
func (i *serverInfo) Relearn() { i.learned.Store(nil) }

// learn asks once on each connection of one link, since Redis may have been upgraded.
func (r *Redis) learn(l *Link) {
	p, last := l.copies.pipe.Load(), r.learned.Load()
	if last != nil && !last.closed() || !r.learned.CompareAndSwap(last, p) {
		return
	}
	p.Send(&Call{Wire: introduction, Count: 2, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		switch {
		case err != nil:
			return
		case NotServing(replies[1]):
			r.learned.Store(nil)
			return
		case replies[1].IsError():
			r.log.Error("Redis refuses COMMAND, so only the commonest commands can be forwarded", "reply", replies[1].String())
		}
		if n, err := strconv.ParseInt(replies[0].Field("databases").String(), 10, 64); err == nil {
			r.databases.Store(n)
		}
		r.catalog.Store(parseCatalog(replies[1]))
		r.Changed.Notify()
	})})
}

// awaitServerInfo lets a node that starts beside a healthy Redis begin with all of it.
func (r *Redis) awaitServerInfo() {
	ctx, cancel := context.WithTimeout(r.ctx, 2*r.cfg.Timeout)
	defer cancel()
	r.Changed.Await(ctx, func() bool {
		m := r.AnyMaster()
		return m.down() || r.Catalog() != nil && (r.replica == nil || r.replica.hasVerdict()) && (!r.cfg.Tracking || m.Link(0).listens())
	})
}
