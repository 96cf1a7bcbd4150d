package server

import (
	"tiercache/internal/resp"
	"tiercache/server/reply"
)

// getBatch is how many GETs are looked up together.
const getBatch = 64

// ServeHits is a poller's turn at a connection that has input. It answers the hits
// at the start of it without blocking, and reports whether it has left nothing to do.
func (c *conn) ServeHits() bool {
	if c.busy || c.sock.Ended() || c.access.roster != c.srv.roster.Load() {
		return false
	}
	if followLock(&c.session); !c.onlyLooksUp() {
		return false
	}
	c.sock.Receive()
	c.out.Attend(true)
	for begun := c.cache.TryBegin(); begun && (c.serveGets(true) || c.serveOtherHits()) && c.out.Admits(); {
	}
	c.count()
	if len(c.sock.Unread()) == 0 {
		c.out.FlushNow(c.sock.WriteNow)
	}
	return c.freeBuffers() && !c.sock.Ended() && !c.out.Suspended()
}

// serveGets is the hit path. It takes a run of GETs off the input, and reports whether
// there was one. With hitsOnly it stops at the first miss, which may have to wait.
func (c *conn) serveGets(hitsOnly bool) bool {
	if !c.onlyLooksUp() || !c.parser.Idle() {
		return false
	}
	var (
		hashes [getBatch]uint64
		sizes  [getBatch]struct{ request, name uint16 }
		count  int
	)
	input := c.sock.Unread()
	for rest := input; count < getBatch; count++ {
		name, size := resp.NextGet(rest)
		if size == 0 || !c.access.mayHit(getCommand, name) {
			break
		}
		hashes[count], sizes[count].request, sizes[count].name = c.cache.Hash(c.db, name), uint16(size), uint16(len(name))
		rest = rest[size:]
	}
	if count == 0 {
		return false
	}
	if c.cache.Begin(); count > 1 {
		c.cache.Prefetch(hashes[:count])
	}
	// The output and the counts stay in locals over a run of small hits, which is worth a tenth of the speed.
	cache, out, first, taken := c.cache, c.out.Lend(), 0, 0
	for i := range count {
		size := int(sizes[i].request)
		name := input[taken+size-2-int(sizes[i].name) : taken+size-2]
		value, hit := []byte(nil), false
		if !cache.BehindWrite(hashes[i]) {
			value, hit = cache.Get(c.db, name, hashes[i])
		}
		if value == nil {
			value = c.proto.Null()
		}
		if hit && len(out)+len(value) < reply.Large {
			out, taken = append(out, value...), taken+size
			continue
		}
		c.endRun(out, taken, i-first)
		switch {
		case hit:
			c.consume(size, c.reply(value))
		case hitsOnly:
			return false
		default:
			c.consume(size, c.missedGet(name))
		}
		if !c.out.Admits() {
			return true
		}
		cache.Begin()
		input, out, first, taken = c.sock.Unread(), c.out.Lend(), i+1, 0
	}
	c.endRun(out, taken, count-first)
	return true
}

// endRun accounts for the small hits since the last request that was none.
func (c *conn) endRun(out []byte, taken, hits int) {
	c.out.TakeBack(out)
	c.sock.Consume(taken)
	c.ran += uint64(hits)
}

var getName = []byte("GET")

func (c *conn) missedGet(name []byte) outcome {
	c.parser.Args = append(c.parser.Args[:0], getName, name)
	c.request = request{command: getCommand, spec: getCommand.own, args: c.parser.Args, keys: append(c.request.keys[:0], 1)}
	if c.patience.greeted = true; waitsForRedis(&c.session, &c.request) {
		return wait
	}
	return readMissed(&c.session, &c.request)
}
