package server

import (
	"slices"
	"sync"

	"tiercache/internal/quota"
	"tiercache/server/reply"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// pendingRead is a command whose keys are on the read path.
//
// A window of them starts at once. Those past it, and those whose values
// the client's account could not pay for, are read when the reply's turn has come.
type pendingRead struct {
	s    *session
	read *cachedRead
	args [][]byte
	// keys and answers are the command's. A key that a copy answered at once is left empty.
	keys    []local.Key
	answers []tiers.Answer
	started []tiers.Read
	done    int // of started
	reading route.Reading
	// beside is the command itself, as it has gone to Redis. Then the read only keeps a copy, or has one stand in.
	beside *forwarded
	// question is set in an outage, if a peer may have kept the reply to that command.
	question value.Question

	// computed is those of the keys that it may be told nil for: see waitingread.go.
	computed         []local.Key
	number           uint64 // of its command
	pressed, rereads bool

	soleKey    [1]local.Key
	soleAnswer [1]tiers.Answer
	soleRead   [1]tiers.Read
}

var pendingReads = sync.Pool{New: func() any { return new(pendingRead) }}

func newPendingRead(s *session, read *cachedRead) *pendingRead {
	p := pendingReads.Get().(*pendingRead)
	p.s, p.read = s, read
	return p
}

// finish lets the writes behind it go, and recycles it.
func (p *pendingRead) finish() {
	if p.s.cache.EndReading(p.reading); len(p.computed) > 0 {
		endLeasing(p.s, p)
	}
	*p = pendingRead{}
	pendingReads.Put(p)
}

// add notes a key that no copy has answered.
func (p *pendingRead) add(index int, name []byte) {
	s := p.s
	p.keys[index] = local.KeyOf(s.db, name)
	if p.beside == nil {
		l := s.tiers.Loaders().Match(s.db, view(name))
		if l != nil && l.Computed != nil {
			if !p.read.passesValues {
				l = nil
			} else {
				p.computed = append(p.computed, p.keys[index])
			}
		}
		p.reading = route.Reading{Plain: p.reading.Plain || l == nil, Loader: p.reading.Loader || l != nil}
	}
}

// start gives the command its place, and reads its keys.
func (p *pendingRead) start(missed int) {
	p.begin()
	p.startReads(missed, &p.s.out)
	notifications := len(p.started)
	if p.beside != nil {
		notifications++
	}
	p.s.out.Add(p, notifications)
}

// begin has the writes behind it wait.
func (p *pendingRead) begin() {
	if p.s.cache.BeginReading(p.reading); len(p.computed) > 0 {
		p.number = p.s.commandNumber()
		beginLeasing(p.s, p)
	}
}

// startReads reads the first window of keys.
func (p *pendingRead) startReads(missed int, done tiers.Bell) {
	s := p.s
	if p.started = p.soleRead[:0]; missed > 1 {
		p.started = make([]tiers.Read, 0, min(missed, reply.MostWindow))
	}
	for i, key := range p.keys {
		switch {
		case key == "":
		case p.answers != nil && p.read.passesValues && s.tiers.Oversized(s.tiers.L1.Hash(key)) && p.leasingOf(key, false) == tiers.NoLease:
			p.answers[i].Withheld = tiers.TooLarge
		case len(p.started) == reply.MostWindow:
			p.answers[i].Withheld = tiers.NotRead
		default:
			leasing := p.leasingOf(key, true)
			p.rereads = p.rereads || leasing == tiers.AfterEarlyNil
			p.started = append(p.started, tiers.Read{Key: key, Want: p.read.wantOf(s, key), Question: p.question, Account: s.replies, Leasing: leasing})
			s.cache.Read(&p.started[len(p.started)-1], done)
		}
	}
	if p.pressed {
		p.eachUnanswered(s.cache.Press)
	}
}

// Ready reports that the reads which were started are done.
func (p *pendingRead) Ready() bool {
	for p.done < len(p.started) && p.started[p.done].Done() {
		p.done++
	}
	return p.done == len(p.started) && (p.beside == nil || p.copyStandsIn() || p.beside.Ready())
}

// copyStandsIn reports that Redis has stalled or failed, and that the copy cannot be of a later write in the pipeline.
// See TestAReadIsNotAnsweredByTheWriteBehindIt.
func (p *pendingRead) copyStandsIn() bool {
	m, f := &p.started[0], p.beside
	answered := f.Ready() && !f.Failed && !upstream.NotServing(f.Reply)
	fromCopy := m.Origin == tiers.FromStale || m.Origin == tiers.FromPeer
	return fromCopy && (m.IsReply || p.read.accepts(&m.Answer)) && !answered && !p.s.cache.BehindWrite(p.s.tiers.L1.Hash(m.Key))
}

// Render reads what is still missing, and sends the reply.
func (p *pendingRead) Render() {
	s := p.s
	defer p.finish()
	if f := p.beside; f != nil && !p.copyStandsIn() {
		f.Render()
		return
	} else if f != nil {
		f.Abandon()
		s.cache.Finish(&f.Command, true)
		if a := &p.started[0].Answer; a.IsReply {
			s.cache.Count(a)
			s.out.Send(a.Body)
			return
		}
	}
	if p.answers == nil {
		p.answers = p.soleAnswer[:]
	}
	next := 0
	for i, key := range p.keys {
		if key != "" && p.answers[i].Withheld == 0 {
			p.answers[i], next = p.started[next].Answer, next+1
		}
	}
	p.started, p.soleRead[0].Answer = nil, tiers.Answer{}
	if len(p.computed) > 0 {
		p.noteNils()
	}
	if p.readWhileThereIsRoom() || slices.ContainsFunc(p.answers, func(a tiers.Answer) bool { return failsValues(&a) }) {
		p.read.answer(s, p.answers, p.args)
	} else {
		p.sendInParts()
	}
}

// readWhileThereIsRoom reports whether every key has an answer. So a reply of an
// ordinary size is whole before any of it is sent, and can be an error.
func (p *pendingRead) readWhileThereIsRoom() bool {
	for i := range p.answers {
		a := &p.answers[i]
		if a.Withheld != 0 && !p.read.passesValues || a.Withheld == tiers.NotRead && !p.s.replies.Full() {
			p.readWindow(i, reply.MostWindow, p.s.replies, !p.read.passesValues)
		}
		if a.Withheld != 0 {
			return false
		}
	}
	return true
}

// readWindow reads up to size of the keys from first on that have no answer, and returns the bytes of their values.
func (p *pendingRead) readWindow(first, size int, account *quota.Account, whole bool) (bytes int) {
	var reads []*tiers.Read
	var answers []*tiers.Answer
	for i := first; i < len(p.answers) && len(reads) < size; i++ {
		if a := &p.answers[i]; a.Withheld != 0 && (whole || a.Withheld != tiers.TooLarge) {
			reads = append(reads, &tiers.Read{Key: p.keys[i], Want: p.read.wantOf(p.s, p.keys[i]), Account: account, Whole: whole, Leasing: p.leasingOf(p.keys[i], false)})
			answers = append(answers, a)
		}
	}
	p.s.cache.ReadAll(reads)
	for i, r := range reads {
		*answers[i] = r.Answer
		if bytes += len(r.Body); r.Withheld != 0 {
			bytes += quota.Share
		} else if len(r.Body) <= quota.Free { // which no window bounds here
			account.Charge(len(r.Body))
		}
	}
	return bytes
}

// sendInParts sends each value as its turn comes, reading a few megabytes ahead.
func (p *pendingRead) sendInParts() {
	s, many := p.s, p.read == readMGet
	account := s.srv.quota.NewAccount()
	defer account.Close()
	if many {
		s.out.Header('*', len(p.answers))
	}
	for i, window := 0, 2; i < len(p.answers) && !s.out.Cut(); i++ {
		a, key := &p.answers[i], p.keys[i]
		if a.Withheld != 0 && !p.fromCopy(a, key) && a.Withheld != tiers.TooLarge {
			account.Reset()
			bytes := p.readWindow(i, window, account, false)
			window = min(max(window*(quota.Share/2)/(bytes+1), 1), 4*window, reply.MostWindow)
		}
		if a.Withheld != 0 && s.tiers.LoaderOf(key.DB(), key.Name()) != nil { // Redis may lack the row
			p.readWindow(i, 1, account, true)
		}
		switch {
		case a.Withheld != 0 && p.stream(a, key, account):
		case !many:
			p.read.answer(s, p.answers, nil)
		case failsValues(a): // too late for an error to be the reply
			s.out.Disconnect()
		default:
			s.cache.Count(a)
			sendElement(s, a)
		}
		*a = tiers.Answer{}
	}
}

// fromCopy answers from a copy, which needs no room if it is sent at once.
func (p *pendingRead) fromCopy(a *tiers.Answer, key local.Key) bool {
	p.s.cache.Begin()
	return p.s.cache.Quick(a, key.DB(), []byte(key.Name()), p.s.tiers.L1.Hash(key), p.read.want)
}

// stream sends a value straight from Redis, and reports whether it did. If not, a is the error.
func (p *pendingRead) stream(a *tiers.Answer, key local.Key, account *quota.Account) bool {
	s := p.s
	result, release, err := s.cache.Stream(key, s.proto, account)
	if err != nil {
		s.out.Close()
		*a = tiers.Answer{Key: key, Err: errTooManyClients, Origin: tiers.FromError}
		return false
	}
	if result.Reply.IsError() {
		release(false)
		*a = tiers.Answer{Key: key, Err: result.Reply, Origin: tiers.FromError}
		return false
	}
	s.cache.CountForwarded(key, value.WantString, result.Reply, false)
	s.out.Send(result.Reply)
	release(!sendRest(s, key, result.Reply, result.Rest))
	return true
}

// failsValues reports an answer that is an error for a whole GET or MGET.
func failsValues(a *tiers.Answer) bool {
	return a.Err != nil && refusalAs(value.String, a) != nil && !isWrongType(a.Err)
}
