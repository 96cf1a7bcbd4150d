package server

import (
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// What a poller answers besides GET: the reads of one key that its copy answers at once.

// serveOtherHits reports whether the input began with one.
func (c *conn) serveOtherHits() bool {
	cmd, size := c.peek(c.sock.Unread(), nil)
	switch {
	case cmd == nil || !c.access.mayHit(cmd, c.request.args[1]):
		return false
	case c.serveKept(cmd, size):
		for c.out.Admits() && c.serveKeptRun(cmd) {
		}
		return true
	case cmd.read == nil && cmd.rows == nil:
		return false
	}
	r, answer := &c.request, &c.sole[0]
	if resolve(&c.session, r) != nil || r.read == nil || len(r.keys) > 1 || !answerFromCopy(&c.session, answer, r.args[1], r.read.want) || !r.read.accepts(answer) {
		return false
	}
	r.read.answer(&c.session, c.sole[:], r.afterKeys())
	c.consume(size, done)
	return true
}

// peek parses a short request with a key into c.request.args, and returns its row, if it has one. likely may be nil.
func (c *conn) peek(input []byte, likely *command) (_ *command, size int) {
	if len(input) == 0 || input[0] != '*' || !c.parser.Idle() {
		return nil, 0
	}
	size, err := c.parser.Next(input[:min(len(input), longestQuestion)], longestQuestion)
	if c.request.args = c.parser.Args; err != nil || size == 0 || len(c.request.args) < 2 {
		c.parser.Abandon()
		return nil, 0
	}
	var space [32]byte
	name := lower(space[:0], c.request.args[0])
	if likely != nil && likely.name == string(name) {
		return likely, size
	}
	return commands[string(name)], size
}

func (c *conn) serveKept(cmd *command, size int) bool {
	q := questionOf(&c.session, cmd, c.request.args)
	return q != nil && c.sendKept(c.request.args[1], c.cache.Hash(c.db, c.request.args[1]), q, size)
}

func (c *conn) sendKept(name []byte, hash uint64, q value.Question, size int) bool {
	reply, _ := keptReply(&c.session, name, hash, q)
	if reply != nil {
		c.consume(size, c.reply(reply))
	}
	return reply != nil
}

// serveKeptRun looks several replies up together, as serveGets does. It reports whether it has served a whole batch.
func (c *conn) serveKeptRun(likely *command) bool {
	var (
		hashes    [local.RepliesBatch]uint64
		questions [local.RepliesBatch]value.Question
		names     [local.RepliesBatch][]byte
		sizes     [local.RepliesBatch]int
		count     int
	)
	c.questions = c.questions[:0]
	for rest := c.sock.Unread(); count < len(hashes) && len(c.questions) < longestQuestion; count++ {
		cmd, size := c.peek(rest, likely)
		if cmd == nil || !c.access.mayHit(cmd, c.request.args[1]) {
			break
		}
		if questions[count] = addQuestion(&c.session, cmd, c.request.args); questions[count] == nil {
			break
		}
		names[count], sizes[count], rest = c.request.args[1], size, rest[size:]
		hashes[count] = c.cache.Hash(c.db, names[count])
	}
	c.cache.PrefetchReplies(hashes[:count], questions[:count])
	for i := range count {
		if !c.out.Admits() || !c.sendKept(names[i], hashes[i], questions[i], sizes[i]) {
			return false
		}
	}
	return count == len(hashes)
}
