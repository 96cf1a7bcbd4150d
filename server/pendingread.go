package server

import (
	"slices"

	"tiercache/internal/quota"
	"tiercache/server/reply"
	"tiercache/tiers"
	"tiercache/tiers/route"
	"tiercache/tiers/value"
)

// pendingRead is a command whose keys are on the read path.
//
// A window of them starts at once. Those past it, and those whose values
// the client's account could not pay for, are read when the reply's turn has come.
type pendingRead struct {
	s       *session
	read    *cachedRead
	args    [][]byte
	answers []tiers.Answer // one for each of several keys
	missed  []missedKey
	first   [1]missedKey
	done    int // of missed
	reading route.Reading
	// beside is the command itself, as it has gone to Redis. Then the read only keeps a copy, or has one stand in.
	beside *forwarded
}

type missedKey struct {
	tiers.Read
	index   int // in answers
	started bool
}

func (p *pendingRead) start() {
	s, started := p.s, 0
	for i := range p.missed {
		switch m := &p.missed[i]; {
		case p.answers != nil && p.read.passesValues && s.tiers.Oversized(s.tiers.L1.Hash(m.Key)):
			m.Withheld = tiers.TooLarge
		case started == reply.MostWindow:
			m.Withheld = tiers.NoRoom
		default:
			m.Account, m.started, started = s.replies, true, started+1
			s.cache.Read(&m.Read, &s.out)
		}
	}
	if p.beside != nil {
		started++
	}
	s.cache.BeginReading(p.reading)
	s.out.Add(p, started)
}

// Ready reports that the reads which were started are done.
func (p *pendingRead) Ready() bool {
	for p.done < len(p.missed) && (!p.missed[p.done].started || p.missed[p.done].Done()) {
		p.done++
	}
	return p.done == len(p.missed) && (p.beside == nil || p.copyStandsIn() || p.beside.Ready())
}

// copyStandsIn reports that the forwarded command need not be waited for, as when Redis has stalled.
func (p *pendingRead) copyStandsIn() bool {
	a := &p.first[0].Answer
	return a.Origin == tiers.FromStale && p.read.accepts(a)
}

// Render reads what is still missing, and sends the reply.
func (p *pendingRead) Render() {
	s := p.s
	defer s.cache.EndReading(p.reading)
	if f := p.beside; f != nil && !p.copyStandsIn() {
		p.count(&p.first[0].Answer)
		f.Render()
		return
	} else if f != nil {
		f.Abandon()
		s.cache.Finish(&f.Command, true)
	}
	if p.answers == nil {
		p.answers = s.sole[:]
	}
	next := p.readWhileThereIsRoom()
	for i := range p.missed {
		p.answers[p.missed[i].index] = p.missed[i].Answer
	}
	if next == len(p.missed) || slices.ContainsFunc(p.answers, func(a tiers.Answer) bool { return failsValues(&a) }) {
		p.read.answer(s, p.answers, p.args)
	} else {
		p.sendInParts(next)
	}
}

// count takes a value that was left for its reader to stream for Redis's, which it is.
func (p *pendingRead) count(a *tiers.Answer) {
	if a.Withheld != 0 {
		a = &tiers.Answer{Origin: tiers.FromRedis}
	}
	p.s.cache.Count(a)
}

// readWhileThereIsRoom returns the first of missed that still has no answer. So a
// reply of an ordinary size is whole before any of it is sent, and can be an error.
func (p *pendingRead) readWhileThereIsRoom() (next int) {
	for {
		for next < len(p.missed) && p.missed[next].Withheld == 0 {
			next++
		}
		if next == len(p.missed) || p.read.passesValues && (p.missed[next].started || p.missed[next].Withheld == tiers.TooLarge || p.s.replies.Full()) {
			return next
		}
		p.readWindow(next, reply.MostWindow, p.s.replies)
	}
}

// readWindow reads up to size of the keys from missed[first] on that had no room, and returns the bytes of their values.
func (p *pendingRead) readWindow(first, size int, account *quota.Account) (bytes int) {
	var reads []*tiers.Read
	for i := first; i < len(p.missed) && len(reads) < size; i++ {
		if m := &p.missed[i]; m.Withheld == tiers.NoRoom || m.Withheld != 0 && !p.read.passesValues {
			m.Account, m.Whole, m.started, reads = account, !p.read.passesValues, true, append(reads, &m.Read)
		}
	}
	p.s.cache.ReadAll(reads)
	for _, r := range reads {
		if bytes += len(r.Body); r.Withheld != 0 {
			bytes += quota.Share
		} else if len(r.Body) <= quota.Free { // which no window bounds here
			account.Charge(len(r.Body))
		}
	}
	return bytes
}

// sendInParts sends each value as its turn comes, reading a few megabytes ahead. missed[next] is the first to read.
func (p *pendingRead) sendInParts(next int) {
	s, many := p.s, p.read == readMGet
	account := s.srv.quota.NewAccount()
	defer account.Close()
	if many {
		s.out.Header('*', len(p.answers))
	}
	for i, window := 0, 2; i < len(p.answers) && !s.out.Cut(); i++ {
		a := &p.answers[i]
		if next < len(p.missed) && p.missed[next].index == i {
			m := &p.missed[next]
			if m.Withheld != 0 && !p.fromCopy(m) && m.Withheld == tiers.NoRoom {
				account.Reset()
				bytes := p.readWindow(next, window, account)
				window = min(max(window*(quota.Share/2)/(bytes+1), 1), 4*window, reply.MostWindow)
			}
			next++
			if m.Withheld != 0 && p.stream(m, account) {
				continue
			}
			*a, m.Answer = m.Answer, tiers.Answer{}
		}
		switch {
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
func (p *pendingRead) fromCopy(m *missedKey) bool {
	cache := p.s.cache
	cache.Begin()
	return cache.Quick(&m.Answer, m.Key.DB(), []byte(m.Key.Name()), p.s.tiers.L1.Hash(m.Key), p.read.want)
}

// stream sends a value straight from Redis, and reports whether it did. If not, the key has an answer.
func (p *pendingRead) stream(m *missedKey, account *quota.Account) bool {
	s := p.s
	if s.tiers.LoaderOf(m.Key.DB(), m.Key.Name()) != nil { // Redis may lack the row
		m.Whole = true
		s.cache.ReadAll([]*tiers.Read{&m.Read})
		return false
	}
	result, release, err := s.cache.Stream(m.Key, s.proto, account)
	if err != nil {
		s.out.Close()
		m.Answer = tiers.Answer{Err: errTooManyClients, Origin: tiers.FromError}
		return false
	}
	if result.Reply.IsError() {
		release(false)
		m.Answer = tiers.Answer{Err: result.Reply, Origin: tiers.FromError}
		return false
	}
	s.cache.Count(&tiers.Answer{Origin: tiers.FromRedis})
	s.out.Send(result.Reply)
	release(result.Rest != nil && !s.out.Stream(result.Rest))
	return true
}

// failsValues reports an answer that is an error for a whole GET or MGET.
func failsValues(a *tiers.Answer) bool {
	return a.Err != nil && refusalAs(value.String, a) != nil && !isWrongType(a.Err)
}
