package server

import (
	"errors"
	"slices"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// A write that is too large to hold goes to Redis as it arrives, on a borrowed connection.
// Redis runs nothing before the last two bytes, and those go as any command does. So
// by then its keys are known, and closing the connection refuses it.

const (
	// longestHead is how many arguments are looked at before an upload begins.
	longestHead = 16
	// keyOverhead is about what a key costs beside its name, until it has been invalidated.
	keyOverhead = 96
)

// upload is such a request.
type upload struct {
	s *session
	// request has the first arguments, and then the keys among the later ones.
	request
	head, count int // arguments
	headBytes   int
	isKey       func(at int) bool

	to      upstream.Private
	failed  bool       // to has, so the rest is only read
	refusal resp.Value // likewise
	paid    int
}

// planUpload returns nil if the request that is arriving has to be held whole.
func (c *conn) planUpload() *upload {
	s, clustered := &c.session, c.tiers.Redis.Clustered()
	head, n, count := resp.Head(s.sock.Unread(), longestHead)
	// Redis Cluster may redirect a request, which must then be at hand. So only the largest go ahead there.
	if c.held || len(head) < 2 || clustered && (s.transaction != nil || max(c.parser.Need(), len(s.sock.Unread())) <= quota.Share) ||
		s.watch != nil && s.transaction == nil {
		return nil
	}
	u := &upload{s: s, head: len(head), count: count, headBytes: n}
	r := &u.request
	r.args = slices.Concat(head, make([][]byte, min(count, 2*longestHead)-len(head)))
	if resolve(s, r) != nil || !s.srv.backend.takesUploads() || !r.isPlainWrite() ||
		r.is(givesTTL) && count > longestHead || r.merge != nil && clustered {
		return nil
	}
	if u.isKey = r.spec.KeyTest(head, count); u.isKey == nil || len(r.spec.Keys) == 0 && !r.is(namesChannels) {
		return nil
	}
	// A user's rules must be sure to allow it before any of it is sent.
	if s.access.restricted != nil && (s.transaction != nil || r.isOpaque() || denial(s, r) != nil ||
		slices.ContainsFunc(r.keys, func(at int) bool { return at >= len(head) })) {
		return nil
	}
	r.args, r.keys = cloneArgs(head), r.keys[:0]
	for at := range head {
		if u.isKey(at) {
			r.keys = append(r.keys, at)
		}
	}
	switch {
	case r.merge != nil && len(s.tiers.Loaders().Computed()) > 0, len(computedKeys(s, s.currentDB(), r)) > 0, // what Redis is sent depends on them
		clustered && !r.is(anyMaster) && (len(r.keys) == 0 || isRedirected(s, r.args[r.keys[0]])),
		s.transaction != nil && !s.tiers.Redis.AllUp(): // it may be up by EXEC
		return nil
	}
	return u
}

// isRedirected reports a key whose slot is moving, or whose master does not answer.
func isRedirected(s *session, name []byte) bool {
	lookup := &upstream.Lookup{Name: string(name), Want: value.WantTTL}
	s.cache.End()
	s.tiers.Redis.Master(lookup.Name).Link(0).ReadAll([]*upstream.Lookup{lookup}, false)
	return lookup.Found == nil || lookup.Found.Detoured
}

// isPlainWrite reports a command of which the node needs to know only the keys.
func (r *request) isPlainWrite() bool {
	return !r.isOwn() && r.script == nil && r.amend == nil && r.findKeys == nil && r.alsoWrites == nil &&
		r.kind() == route.Write && !r.is(loadsFirst|blocksIfAsked)
}

// run blocks until the whole request has been read.
func (u *upload) run(limit int) outcome {
	s, r := u.s, &u.request
	if s.patience.recognize(r); !s.out.Empty() || s.transaction == nil && waitsForRedis(s, r) {
		return wait
	}
	s.out.Flush()
	s.cache.End()
	defer func() { s.intake.Release(u.paid) }()
	if s.transaction != nil {
		return u.queue(s.transaction, limit)
	}
	f := newForwarded(s, r)
	f.Kind, f.Uploaded = route.Exclusive, true
	if err := s.cache.Reserve(&f.Command); err != nil {
		return unsent(s, err)
	}
	u.to = f.Via.(upstream.Private)
	end, err := u.passOn(s.db, limit)
	if _, refusal := loaderKeys(s, s.db, r); refusal != nil {
		u.refusal = refusal
	}
	if err != nil || u.refusal != nil {
		s.cache.Release(f.Ticket, true)
		return u.refuse(err)
	}
	if s.tracking != nil {
		track(s, r)
	}
	f.Wire, f.Count, f.Changes = end, 1, r.changes(s, s.db, nil)
	noteWrite(s, s.db, r)
	return sendReserved(f)
}

// queue has Redis begin the transaction, and queue the request behind its earlier ones.
func (u *upload) queue(t *transaction, limit int) outcome {
	s := u.s
	if u.refusal = t.beginInRedis(s); t.conn == nil {
		return s.reply(u.refusal)
	}
	u.to = *t.conn
	t.sendAhead(t.appendUnsent(s, nil, &t.planSent))
	end, err := u.passOn(t.db, limit)
	if err != nil || u.refusal != nil {
		t.aborted = true
		u.to.Close()
		return u.refuse(err)
	}
	t.sendAhead(end, 1)
	reply := queueInTransaction(s, &u.request)
	t.sent = len(t.queued)
	return s.reply(reply)
}

func (u *upload) refuse(err error) outcome {
	if err == nil {
		return u.s.reply(u.refusal)
	}
	if u.s.out.Close(); errors.Is(err, errHungUp) {
		return done
	}
	return u.s.reply(resp.Error("ERR " + err.Error()))
}

// passOn sends all of the request but the end, which it returns.
func (u *upload) passOn(db, limit int) (end []byte, err error) {
	s, r := u.s, &u.request
	// A TTL that follows the value may have to be changed, so those arguments are held back.
	relayed, count, args := u.count, u.count, r.args
	if r.is(givesTTL) {
		r.args = append(r.args, make([][]byte, u.count-u.head)...)
		args = adjustTTL(s, db, r)
		relayed, count, r.args = u.head+1, len(args), r.args[:u.head+1]
	}
	start := resp.AppendHeader(nil, '*', count)
	for _, arg := range args[:u.head] {
		start = resp.AppendBulk(start, arg)
	}
	u.send(start)
	s.sock.Consume(u.headBytes)

	relay := resp.Relay{At: u.head, End: relayed, Limit: limit - u.headBytes, Wanted: u.isKey, Show: u.keepKey}
	if err = u.follow(&relay, u.send); err != nil || !r.is(givesTTL) {
		return []byte("\r\n"), err
	}
	if relayed < u.count {
		relay.End, relay.Wanted = u.count, func(int) bool { return true }
		held, tooLong := []byte("\r\n"), false
		relay.Show = func(arg []byte) { r.args, tooLong = append(r.args, slices.Clone(arg)), tooLong || arg == nil }
		err = u.follow(&relay, func(part []byte) {
			if held = append(held, part...); tooLong { // as the old value after IFEQ
				u.send(held)
				held = held[:0]
			}
		})
		if tooLong {
			return []byte("\r\n"), err
		}
	}
	end = []byte("\r\n")
	for _, arg := range adjustTTL(s, db, r)[relayed:] {
		end = resp.AppendBulk(end, arg)
	}
	return end, err
}

var errHungUp = errors.New("the client has gone")

// follow gives the relay's arguments to send as they arrive, but for the last CRLF.
func (u *upload) follow(relay *resp.Relay, send func([]byte)) error {
	for sock := u.s.sock; ; sock.Await() {
		n, ended, err := relay.Next(sock.Unread())
		send(sock.Unread()[:n])
		switch sock.Consume(n); {
		case ended:
			sock.Consume(len("\r\n"))
			return nil
		case err != nil:
			return err
		case sock.Ended() || u.s.fate.Load() == killed:
			return errHungUp
		}
	}
}

func (u *upload) send(part []byte) {
	if u.failed || u.refusal != nil {
		return
	}
	err := u.to.Upload(part)
	if unasked, ok := errors.AsType[upstream.Unasked](err); ok { // as for a value past proto-max-bulk-len
		u.refusal = resp.Value(unasked)
		u.s.out.Close()
	}
	u.failed = err != nil
}

// keepKey passes over a key that is too long to have a copy.
func (u *upload) keepKey(name []byte) {
	switch cost := len(name) + keyOverhead; {
	case name == nil || u.refusal != nil:
	case !u.s.intake.Insist(cost):
		u.refusal = errNoMemory
	default:
		u.paid += cost
		u.keys, u.args = append(u.keys, len(u.args)), append(u.args, slices.Clone(name))
	}
}
