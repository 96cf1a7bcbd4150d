package server

import "tiercache/internal/resp"

// getBatch is how many GETs are looked up together.
const getBatch = 64

// serveHits is a poller's turn at a connection that has input. It answers the hits
// at the start of it without blocking, and reports whether it has left nothing to do.
func (c *conn) serveHits() bool {
	if c.special || c.buffers != nil || len(c.pending) > 0 || c.eof {
		return false
	}
	if c.receive(); !c.cache.TryBegin() {
		return false
	}
	c.polled = true
	c.execute()
	c.polled = false
	if len(c.pending) > 0 || c.start < len(c.in) || c.eof {
		return false
	}
	if len(c.out) > 0 {
		written, _ := c.sock.writeWithin(c.out, 0) // the goroutine will meet an error again
		c.out = c.out[:copy(c.out, c.out[written:])]
	}
	c.rest()
	return c.buffers == nil
}

// serveGets is the hit path. It takes a run of GETs off the input, and reports whether there was one.
func (c *conn) serveGets() bool {
	b, count := c.buffers, 0
	for input := b.in[b.start:]; count < getBatch; count++ {
		name, size := resp.NextGet(input)
		if size == 0 {
			break
		}
		b.names[count], b.sizes[count], b.hashes[count] = name, size, c.cache.Hash(c.db, name)
		input = input[size:]
	}
	if count == 0 {
		return false
	}
	c.begin()
	if count > 1 {
		c.cache.Prefetch(b.hashes[:count])
	}
	for i := range count {
		value, hit := []byte(nil), false
		if !c.behindOwnWrite(b.hashes[i]) {
			value, hit = c.cache.Get(c.db, b.names[i], b.hashes[i])
		}
		if value == nil {
			value = c.proto.Null()
		}
		if hit && len(b.out)+len(value) < largeReply {
			b.out = append(b.out, value...)
			b.start += b.sizes[i]
			c.ran++
			continue
		}
		switch {
		case hit:
			c.send(value)
		case c.polled:
			c.later()
		default:
			c.missedGet(b.names[i])
		}
		c.consume(b.sizes[i])
		if c.relieve(); c.stalled || c.quit {
			break
		}
		c.begin()
	}
	return true
}

var getName = []byte("GET")

func (c *conn) missedGet(name []byte) {
	c.parser.Args = append(c.parser.Args[:0], getName, name)
	c.request = request{command: getCommand, spec: getCommand.own, args: c.parser.Args, keys: append(c.request.keys[:0], 1)}
	if c.patience.greeted = true; !c.holds(&c.request) {
		c.readMissed(&c.request)
	}
}
