package upstream

import (
	"strconv"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// knowledge is what the node remembers about Redis, so that it can answer for it in an outage.
type knowledge struct {
	version   atomic.Pointer[string]
	databases atomic.Int64
	catalog   atomic.Pointer[Catalog]
	learned   atomic.Pointer[pipe] // the connection that they were last asked on
}

var introduction = resp.AppendCommand(resp.AppendCommand(nil, "CONFIG", "GET", "databases"), "COMMAND")

func (k *knowledge) setVersion(version string) { k.version.Store(&version) }

// Version is Redis's last known version, or empty.
func (k *knowledge) Version() string {
	if version := k.version.Load(); version != nil {
		return *version
	}
	return ""
}

// Databases is how many databases Redis has; its default, if it will not say.
func (k *knowledge) Databases() int {
	if n := k.databases.Load(); n > 0 {
		return int(min(n, local.MaxDB+1))
	}
	return 16
}

// Catalog lists Redis's commands. It is nil until Redis has been reached.
func (k *knowledge) Catalog() *Catalog { return k.catalog.Load() }

// Relearn has the commands listed again, after a module was loaded or unloaded.
func (k *knowledge) Relearn() { k.learned.Store(nil) }

// learn asks once on each connection of one link, since Redis may have been upgraded.
func (r *Redis) learn(l *Link) {
	p, last := l.pipe.Load(), r.learned.Load()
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
	})})
}

// awaitKnowledge lets a node that starts beside a healthy Redis begin with all of it.
func (r *Redis) awaitKnowledge() {
	for deadline := time.Now().Add(2 * r.cfg.Timeout); (r.Catalog() == nil || r.cfg.Tracking && !r.AnyMaster().Link(0).listens()) && !r.AnyMaster().down() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
