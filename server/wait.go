package server

import (
	"crypto/rand"
	"strconv"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// WAIT and WAITAOF count from the last write on their own connection, but a client's
// writes went on others. So the node proves that all lead to one server, and writes there:
//
//	WAIT's connection, no older than any of them: SET nonce
//	the link's first connection, no newer:        finds it, on a master
//	WAIT's connection:                            DEL nonce, then WAIT

const (
	noncePrefix = "tiercache:wait:"
	// setWhenFull is for a Redis that refuses SET, but has taken the client's DEL.
	setWhenFull = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], 1, 'PX', ARGV[1])"
)

var errWritesUnconfirmed = resp.Error("ERR this connection's writes may have been lost, since Redis restarted, failed over or was cut off after them: write them again")

// writeLog is what is known of the writes that a client's next WAIT speaks for.
type writeLog struct {
	epoch uint64 // the master's at the first of them; 0 if there is none
	// oldest and newest are when the connections that carried them were dialled.
	oldest, newest local.Time
	lost           bool
	// reported says that WAIT has confirmed them or told of their loss, so the next write begins a new log.
	reported bool
}

// note takes a write that Redis has answered.
func (w *writeLog) note(f *forwarded) {
	if w.epoch == 0 || w.reported {
		*w = writeLog{epoch: f.epoch, oldest: f.Dialled()}
	}
	w.oldest, w.newest, w.lost = min(w.oldest, f.Dialled()), max(w.newest, f.Dialled()), w.lost || f.epoch != w.epoch
}

func (w *writeLog) mayBeLost(redis *upstream.Redis) bool {
	return w.lost || w.epoch != 0 && w.epoch != redis.AnyMaster().Epoch()
}

func (w *writeLog) reportLoss() resp.Value {
	w.lost, w.reported = true, true
	return errWritesUnconfirmed
}

func waitForReplicas(s *session, r *request) outcome {
	redis, log := s.tiers.Redis, &s.writeLog
	switch {
	case redis.Clustered():
		return s.reply(refusedOnCluster(r))
	case log.mayBeLost(redis):
		return s.reply(log.reportLoss())
	}
	f, asked := prepare(s, r, r.args), cloneArgs(r.args[1:len(r.args)-1])
	f.Kind, f.DB, f.Since = route.Blocking, 0, log.newest
	if err := s.cache.Reserve(&f.Command); err != nil {
		return unsent(s, err)
	}
	proof := sameServerProof{f.Via.(upstream.Private), log.oldest, 2 * s.tiers.Config().Upstream.DeadAfter}
	if log.epoch == 0 || log.reported {
		proof.since = local.Never
	}
	// A failure must not close the client, whose next connection would know nothing of its writes.
	f.amend = func(_ *session, reply resp.Value) resp.Value {
		if log.mayBeLost(redis) || log.epoch != 0 && (f.Failed || string(reply) == string(errWritesUnconfirmed)) {
			return log.reportLoss()
		}
		log.reported = log.reported || confirms(reply, asked)
		return reply
	}
	f.Through = proof
	return sendReserved(f)
}

// confirms reports a reply with as many acknowledgements of each kind as were asked for, and some.
func confirms(reply resp.Value, asked [][]byte) bool {
	counts, total := []resp.Value{reply}, int64(0)
	if reply.Kind() == '*' {
		counts = reply.Elements()
	}
	for i := range min(len(counts), len(asked)) {
		got, _ := counts[i].Int()
		if want, _ := integer(asked[i]); got < want {
			return false
		}
		total += got
	}
	return total > 0
}

// waitInMulti counts nobody. Redis does not wait there either, and its count would be of another connection's writes.
func waitInMulti(_ *session, r *request) []byte {
	if r.spec.Name == "waitaof" {
		return []byte("*2\r\n:0\r\n:0\r\n")
	}
	return resp.Int(0)
}

// sameServerProof is a Sender that passes a call to waiter, once that has been
// shown to lead to the same server as every connection since the given time.
type sameServerProof struct {
	waiter upstream.Private
	since  local.Time
	life   time.Duration // of the nonce
}

func (p sameServerProof) Send(call *upstream.Call) {
	go func() {
		refusal, err := p.prove()
		switch {
		case refusal != nil:
			p.waiter.Spoil()
			call.Receiver.Received([]resp.Value{refusal}, nil)
		case err != nil:
			call.Receiver.Received(nil, err)
		default:
			p.waiter.Send(call)
		}
	}()
}

func (p sameServerProof) prove() (refusal resp.Value, err error) {
	nonce, life := noncePrefix+rand.Text(), strconv.FormatInt(p.life.Milliseconds()+1, 10)
	reply, err := upstream.Do(p.waiter, "SET", nonce, "1", "PX", life)
	if reply.Code() == "OOM" {
		reply, err = upstream.Do(p.waiter, "EVAL", setWhenFull, "1", nonce, life)
	}
	if err == nil {
		if !p.waiter.Master().Witness(nonce, p.since) {
			return errWritesUnconfirmed, nil
		}
		reply, err = upstream.Do(p.waiter, "DEL", nonce)
	}
	if reply.IsError() {
		return resp.Error(reply.String() + " (to wait, tiercache has to write and delete a key " + noncePrefix + "*)"), nil
	}
	return nil, err
}
