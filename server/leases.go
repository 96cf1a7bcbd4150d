package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/local"
)

// What a connection keeps of its reads of computed keys. It may serve one thread, or a whole application.

const (
	// mostHeld bounds the nils that a connection remembers. The SET of one that it forgets only waits for its own reads.
	mostHeld = 1024
	// rereadWithin is how many commands may come between an early nil and the second look, such as a lock's.
	rereadWithin = 8
)

// leases is made at the connection's first such read.
type leases struct {
	reading map[local.Key]int      // the keys of its unanswered reads, plain ones too, since some are read only in the reply's turn
	held    map[local.Key]struct{} // the keys that it was told nil for, and has not set

	// unpressed is the reads, all of one key, behind which there is no reply but its fill's.
	unpressed map[*pendingRead]struct{}
	runKey    local.Key
	runEnd    uint64 // the number of the last command among them

	// The next read of rereadKey is the reread, if it is no later than that command.
	reread    tiers.Leasing
	rereadKey local.Key
	rereadBy  uint64
}

// commandNumber counts the command at hand.
func (s *session) commandNumber() uint64 { return s.commands.Load() + s.ran + 1 }

// rereadsEarly reports that a copy may not answer the next read of some key.
func (l *leases) rereadsEarly() bool { return l != nil && l.reread == tiers.AfterEarlyNil }

func (l *leases) expectReread(kind tiers.Leasing, key local.Key, by uint64) {
	l.reread, l.rereadKey, l.rereadBy = kind, key, by
}

// leasingOf is the part that the read at hand takes.
func (l *leases) leasingOf(key local.Key, command uint64) tiers.Leasing {
	kind := l.reread
	if kind == tiers.NoLease || key != l.rereadKey || command > l.rereadBy {
		return tiers.MayWait
	}
	l.reread = tiers.NoLease
	return kind
}

// beginLeasing notes the command at hand, which reads these computed keys.
func beginLeasing(s *session, p *pendingRead) {
	if s.leases == nil {
		s.leases = &leases{reading: map[local.Key]int{}, held: map[local.Key]struct{}{}, unpressed: map[*pendingRead]struct{}{}}
	}
	l := s.leases
	for _, key := range p.keys {
		l.reading[key]++
	}
	if len(p.keys) > 1 || !l.extendRun(p.computed[0], s.commandNumber()) {
		l.press()
		if l.runKey, l.runEnd = "", s.commandNumber(); len(p.keys) == 1 {
			l.runKey = p.computed[0]
		}
	}
	l.unpressed[p] = struct{}{}
}

func (l *leases) extendRun(key local.Key, command uint64) bool {
	extends := key == l.runKey && command == l.runEnd+1
	if extends {
		l.runEnd = command
	}
	return extends
}

// endLeasing follows the read's reply.
func endLeasing(s *session, p *pendingRead) {
	l := s.leases
	delete(l.unpressed, p)
	for _, key := range p.keys {
		if l.reading[key]--; l.reading[key] == 0 {
			delete(l.reading, key)
		}
	}
}

// toldNil notes a nil of the connection's.
func toldNil(s *session, key local.Key, early bool) {
	l := s.leases
	if len(l.held) == mostHeld {
		clear(l.held)
	}
	if l.held[key] = struct{}{}; key != l.runKey { // its pipeline may not compute this before it has the rest
		l.press()
	}
	if early {
		l.expectReread(tiers.AfterEarlyNil, key, s.commandNumber()+rereadWithin)
	}
}

func (l *leases) press() {
	for p := range l.unpressed {
		p.press()
	}
	clear(l.unpressed)
}

// reviewLeases follows the commands that have arrived.
func reviewLeases(s *session) {
	l, next := s.leases, s.commandNumber()
	if len(l.unpressed) > 0 && (next > l.runEnd+1 || s.out.BehindGaps() || s.out.PushesBehindGaps()) {
		l.press()
	}
	if next > l.rereadBy {
		l.reread = tiers.NoLease
	}
}

// overtakesRead reports a write that has to wait for its connection's waiting read of the same key.
// A fill does not, since those reads may be waiting for it. See TestWriteKeepsItsPlaceBehindAWaitingRead.
func (l *leases) overtakesRead(c *tiers.Command) bool {
	if l == nil || len(l.reading) == 0 {
		return false
	}
	var fills map[local.Key]bool
	for _, change := range c.Computed {
		if _, held := l.held[change.Key]; held && change.Verdict.Answers {
			if fills == nil {
				fills = map[local.Key]bool{}
			}
			fills[change.Key] = true
		}
	}
	return c.Flush || c.Undeclared && len(l.reading) > 1 || slices.ContainsFunc(c.Writes, func(key local.Key) bool { return l.reading[key] > 0 && !fills[key] })
}

// overtakesReadAlone is overtakesRead on a node with no upstream. If it reports false, the command must run.
func overtakesReadAlone(s *session, r *request) bool {
	if s.leases == nil {
		return false
	}
	var plan computedPlan
	plan.add(s, s.db, r, r.args)
	c := &tiers.Command{Request: tiers.Request{Changes: r.changes(s, s.db, nil)}}
	if c.Computed = plan.changes; s.leases.overtakesRead(c) {
		return true
	}
	s.leases.sent(c, s.commandNumber())
	return false
}

// sent follows a command that has gone to Redis.
func (l *leases) sent(c *tiers.Command, command uint64) {
	if l == nil {
		return
	}
	for _, change := range c.Computed {
		if l.reading[change.Key] == 0 { // or its other holder's SET would wait for them
			delete(l.held, change.Key)
		}
		if len(c.Writes) == 1 {
			l.extendRun(change.Key, command)
		}
		if change.ReadsBack {
			l.expectReread(tiers.AfterDiscard, change.Key, command+1)
		} else if change.Key == l.rereadKey {
			l.reread = tiers.NoLease
		}
	}
}
