package server

import (
	"errors"
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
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
	failure error      // of to, after which the rest is only read
	refusal resp.Value // the node's own, likewise
	paid    int
}

// planUpload returns nil if the request that is arriving has to be held whole.
func planUpload(s *session) *upload {
	head, n, count := resp.Head(s.sock.Unread(), longestHead)
	if len(head) < 2 || s.transaction != nil || s.watch != nil {
		return nil
	}
	u := &upload{s: s, head: len(head), count: count, headBytes: n}
	r := &u.request
	r.args = slices.Concat(head, make([][]byte, min(count, 2*longestHead)-len(head)))
	if resolve(s, r) != nil || !s.srv.backend.takesUploads() || !r.isPlainWrite() ||
		r.is(givesTTL) && count > longestHead || r.merge != nil && s.tiers.Redis.Clustered() {
		return nil
	}
	if u.isKey = r.spec.KeyTest(head, count); u.isKey == nil || len(r.spec.Keys) == 0 && !r.is(namesChannels) {
		return nil
	}
	r.args, r.keys = cloneArgs(head), r.keys[:0]
	for at := range head {
		if u.isKey(at) {
			r.keys = append(r.keys, at)
		}
	}
	if len(r.keys) == 0 && s.tiers.Redis.Clustered() && !r.is(anyMaster) {
		return nil
	}
	return u
}

// isPlainWrite reports a command of which the node needs to know only the keys.
func (r *request) isPlainWrite() bool {
	return !r.isOwn() && r.script == nil && r.amend == nil && r.findKeys == nil && r.alsoWrites == nil &&
		r.kind() == route.Write && !r.is(loadsFirst|blocksIfAsked)
}

// run blocks until the whole request has been read.
func (u *upload) run(limit int) outcome {
	s, r := u.s, &u.request
	if s.patience.recognize(r); !s.out.Empty() || holds(s, r) {
		return wait
	}
	s.out.Flush()
	f := newForwarded(s, r)
	f.Kind, f.Uploaded = route.Exclusive, true
	if err := s.cache.Reserve(&f.Command); err != nil {
		return unsent(s, err)
	}
	u.to = f.Via.(upstream.Private)
	defer func() { s.intake.Release(u.paid) }()
	end, err := u.passOn(limit)
	if _, refusal := loaderKeys(s, s.db, r); refusal != nil {
		u.refusal = refusal
	}
	if unasked, ok := errors.AsType[upstream.Unasked](u.failure); ok { // as for a value past proto-max-bulk-len
		u.refusal = resp.Value(unasked)
		s.out.Close()
	}
	if err != nil || u.refusal != nil {
		s.cache.Done(f.Ticket, true)
		return u.refuse(err)
	}
	if s.tracking != nil {
		track(s, r)
	}
	f.Wire, f.Count, f.Changes = end, 1, r.changes(s, s.db, nil)
	s.out.Stall()
	return sendReserved(f)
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
func (u *upload) passOn(limit int) (end []byte, err error) {
	s, r := u.s, &u.request
	// A TTL that follows the value may have to be changed, so those arguments are held back.
	relayed, count, args := u.count, u.count, r.args
	if r.is(givesTTL) {
		r.args = append(r.args, make([][]byte, u.count-u.head)...)
		args = adjustTTL(s, s.db, r)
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
		relay.Show = func(arg []byte) { r.args = append(r.args, slices.Clone(arg)) }
		err = u.follow(&relay, func([]byte) {})
	}
	end = []byte("\r\n")
	for _, arg := range adjustTTL(s, s.db, r)[relayed:] {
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
	if u.failure == nil && u.refusal == nil {
		u.failure = u.to.Upload(part)
	}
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
