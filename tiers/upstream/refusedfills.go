package upstream

import (
	"errors"
	"strings"
	"syscall"

	"tiercache/internal/resp"
)

// What a link remembers of the fills that Redis would not take.

// IsRefusalOfSize reports a request that Redis stopped reading. It says why if
// it can, but the reset that follows may overtake that.
func IsRefusalOfSize(reply resp.Value, err error) bool {
	return reply.IsError() && strings.HasPrefix(reply.String(), "ERR Protocol error") || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// leastBulkLimit is the lowest proto-max-bulk-len or client-query-buffer-limit that Redis allows.
const leastBulkLimit = 1 << 20

func (l *Link) fillTooLarge(f *Fence) {
	size := 0
	for _, part := range f.Content {
		size += len(part)
	}
	if size >= leastBulkLimit && l.Takes(size) {
		l.oversized.Store(int64(size))
		l.master.redis.log.Warn("a row is too large for Redis, so it stays in memory only: see proto-max-bulk-len", "addr", l.master.addr, "bytes", size)
	}
}

// fillRefused notes that Redis is full, read-only or denies us, so that loads go unfenced.
func (l *Link) fillRefused(name string, reply resp.Value) {
	switch r := l.master.redis; {
	case NotServing(reply) || IsRedirection(reply):
	case isCrossSlot(reply) && r.Shape() != Sharded && !r.Clustered(): // it has been split since it was asked
		r.setShape(Sharded)
	case isCrossSlot(reply) && hasStrayBrace(name): // which says nothing of other keys
	case l.refusedFill.Swap(&name) == nil:
		r.log.Warn("Redis takes no fills, so loaded rows stay in memory only", "addr", l.master.addr, "reply", reply.String())
	}
}

// probe finds out when Redis takes fills again.
func (l *Link) probe() {
	name := l.refusedFill.Load()
	if name == nil || l.probing.Swap(true) {
		return
	}
	l.Writes().Send(&Call{Wire: l.master.redis.writeProbe(*name), Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		l.probing.Store(false)
		if err == nil && (!replies[0].IsError() || IsRedirection(replies[0])) {
			l.refusedFill.Store(nil)
			l.master.redis.log.Info("Redis takes fills again", "addr", l.master.addr)
		}
	})})
}

// writeProbe can be refused in all the ways that a fill of the key can.
func (r *Redis) writeProbe(name string) []byte {
	probe := r.beside(name, "probe")
	if r.Shape() == Sharded {
		probe = onShardOf(name, "probe")
	}
	return resp.AppendCommand(nil, "EVAL", "return redis.call('SET', KEYS[1], 1, 'PX', 100)", "2", probe, name)
}
