package server

import (
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// cachedRead says how copies answer a read-only command.
type cachedRead struct {
	want   upstream.Want
	onMiss missPolicy
	// noLoad keeps the command from loading a loader key.
	noLoad bool
	// usable, if set, reports whether an answer that satisfies want is enough.
	usable func(*tiers.Answer) bool
	// render appends the reply, given an answer for each key. args are those after the keys.
	render func(c *conn, answers []tiers.Answer, args [][]byte)
}

// missPolicy is what happens when a plain key has no copy.
type missPolicy uint8

const (
	fetch          missPolicy = iota // the key is read, and answers the command
	forwardOnly                      // the command is cheaper than the key; forwardAndFill if a stale copy could stand in
	forwardAndFill                   // the command goes to Redis, beside a read that keeps a copy if the key is small
)

func (read *cachedRead) accepts(a *tiers.Answer) bool { return read.usable == nil || read.usable(a) }

func (r *request) afterKeys() [][]byte { return r.args[r.keys[len(r.keys)-1]+1:] }

func (c *conn) readCached(r *request) {
	if len(r.keys) > 1 {
		c.readMany(r)
		return
	}
	c.scratch = append(c.scratch[:0], tiers.Answer{})
	switch answer := &c.scratch[0]; {
	case !c.quick(answer, r.args[r.keys[0]], r.read.want):
		c.readMissed(r)
	case r.read.accepts(answer) || c.tiers.Redis == nil:
		c.answer(r.read, c.scratch, r.afterKeys())
	default: // all that is known is that only Redis can answer
		c.forward(r)
	}
}

// quick sets the answer if a copy may give it at once.
func (c *conn) quick(answer *tiers.Answer, name []byte, want upstream.Want) bool {
	c.begin()
	hash := c.cache.Hash(c.db, name)
	return !c.behindOwnWrite(hash) && c.cache.Quick(answer, c.db, name, hash, want)
}

func (c *conn) answer(read *cachedRead, answers []tiers.Answer, args [][]byte) {
	for i := range answers {
		if c.cache.Count(&answers[i]); answers[i].Origin == tiers.FromError {
			c.disconnects(answers[i].Err)
		}
	}
	read.render(c, answers, args)
	clear(answers)
}

// readMissed starts the read of a command's one key.
func (c *conn) readMissed(r *request) {
	name := r.args[r.keys[0]]
	isLoaderKey := c.tiers.LoaderOf(c.db, view(name)) != nil
	hash := c.cache.Hash(c.db, name)
	behind := c.behindOwnWrite(hash)
	plain := !isLoaderKey && c.tiers.Redis != nil
	switch {
	case isLoaderKey && (behind || r.read.noLoad && c.loaderReads > 0): // a TTL would overtake the load
		c.later()
	case plain && (behind || !c.tiers.Caches(view(name))),
		plain && r.read.onMiss == forwardOnly && c.tiers.L1.Peek(local.KeyOf(c.db, name)) == nil:
		c.forward(r)
	case plain && !c.cache.WorthACopy(hash):
		if c.forward(r); !c.retry {
			c.cache.Count(&tiers.Answer{Origin: tiers.FromRedis})
		}
	case plain && !c.enter(trackedLane):
	default:
		p := &pendingRead{read: r.read, isLoaderKey: isLoaderKey}
		if rest := r.afterKeys(); len(rest) > 0 {
			p.args = cloneArgs(rest)
		}
		if isLoaderKey {
			c.loaderReads++
		}
		key := local.KeyOf(c.db, name)
		if plain && r.read.onMiss != fetch {
			p.forwarded = c.prepare(r, r.args)
			p.forwarded.Via = c.tiers.Redis.Link(key)
			c.enqueue(p, 2)
			c.cache.Read(key, r.read.want, &p.Read, c)
			c.tiers.Forward(&p.forwarded.Command, c)
			return
		}
		c.enqueue(p, 1)
		if p.joined = c.cache.Read(key, r.read.wantOf(isLoaderKey), &p.Read, c) && plain; p.joined {
			c.joinedReads++
		}
	}
}

func (read *cachedRead) wantOf(isLoaderKey bool) upstream.Want {
	switch {
	case !isLoaderKey:
		return read.want
	case read.noLoad:
		return upstream.WantTTL
	}
	return upstream.WantRow
}

type pendingRead struct {
	tiers.Read
	read        *cachedRead
	args        [][]byte
	isLoaderKey bool
	joined      bool
	forwarded   *forwarded
}

// fromCopy reports that the forwarded command need not be waited for, as when Redis has stalled.
func (p *pendingRead) fromCopy() bool {
	return p.forwarded == nil || p.Origin == tiers.FromStale && p.read.accepts(&p.Answer)
}

func (p *pendingRead) ready() bool { return p.Done() && (p.fromCopy() || p.forwarded.ready()) }

func (p *pendingRead) render(c *conn) {
	if p.isLoaderKey {
		c.loaderReads--
	}
	if p.joined {
		c.joinedReads--
	}
	if !p.fromCopy() {
		c.cache.Count(&p.Answer)
		p.forwarded.render(c)
		return
	}
	c.scratch = append(c.scratch[:0], p.Answer)
	c.answer(p.read, c.scratch, p.args)
}

// readMany serves MGET and EXISTS. Each key is read by itself, so on Redis Cluster they may be in any slots.
func (c *conn) readMany(r *request) {
	if len(r.keys) > mostWindow {
		if len(c.pending) > 0 {
			c.later()
			return
		}
		c.answer(r.read, c.readAndWait(r, r.keys, r.read), nil)
		return
	}
	c.begin()
	c.scratch = append(c.scratch[:0], make([]tiers.Answer, len(r.keys))...)
	answers := c.scratch
	var missed []int
	for first := 0; first < len(r.keys); first += getBatch {
		batch := r.keys[first:min(first+getBatch, len(r.keys))]
		for i, at := range batch {
			if c.hashes[i] = c.cache.Hash(c.db, r.args[at]); c.behindOwnWrite(c.hashes[i]) {
				c.later()
				return
			}
		}
		c.cache.Prefetch(c.hashes[:len(batch)])
		for i, at := range batch {
			if !c.cache.Quick(&answers[first+i], c.db, r.args[at], c.hashes[i], r.read.want) {
				missed = append(missed, first+i)
			}
		}
	}
	switch {
	case len(missed) == 0:
		c.answer(r.read, answers, nil)
	case c.tiers.Redis == nil || c.enter(trackedLane):
		p := &pendingReads{read: r.read, answers: answers, missed: missed, reads: make([]tiers.Read, len(missed))}
		c.scratch = nil
		c.loaderReads++
		c.enqueue(p, len(missed))
		for i, index := range missed {
			if c.startRead(r.args[r.keys[index]], r.read, &p.reads[i], c) {
				p.joined++
			}
		}
		c.joinedReads += p.joined
	}
}

func (c *conn) startRead(name []byte, read *cachedRead, into *tiers.Read, done tiers.Notifier) (joined bool) {
	return c.cache.Read(local.KeyOf(c.db, name), read.wantOf(c.tiers.LoaderOf(c.db, view(name)) != nil), into, done)
}

type pendingReads struct {
	read    *cachedRead
	answers []tiers.Answer
	missed  []int // indexes answers
	reads   []tiers.Read
	done    int
	joined  int
}

func (p *pendingReads) ready() bool {
	for p.done < len(p.reads) && p.reads[p.done].Done() {
		p.done++
	}
	return p.done == len(p.reads)
}

func (p *pendingReads) render(c *conn) {
	c.loaderReads--
	c.joinedReads -= p.joined
	for i, index := range p.missed {
		p.answers[index] = p.reads[i].Answer
	}
	c.answer(p.read, p.answers, nil)
}

// readAndWait reads the keys at the given positions, a window at a time. No write of the client's may be unanswered.
func (c *conn) readAndWait(r *request, positions []int, read *cachedRead) []tiers.Answer {
	answers := make([]tiers.Answer, 0, len(positions))
	for len(positions) > 0 {
		c.cache.Begin()
		reads := make([]tiers.Read, min(len(positions), mostWindow))
		var all tiers.WaitGroup
		all.Add(len(reads))
		for i := range reads {
			c.startRead(r.args[positions[i]], read, &reads[i], &all)
		}
		all.Wait()
		for i := range reads {
			answers = append(answers, reads[i].Answer)
		}
		positions = positions[len(reads):]
	}
	c.begun = false
	return answers
}
