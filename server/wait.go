package server

import (
	"crypto/rand"
	"slices"
	"strconv"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// WAIT and WAITAOF count from the last write on their own connection, but a client's
// writes went on others. So the node proves that all lead to one server, and writes there:
//
//	each shared connection that carried a write: SET nonce
//	WAIT's connection:                           DEL nonce, which must find it
//	WAIT's connection:                           WAIT

const (
	noncePrefix = "tiercache:wait:"
	// setWhenFull is for a Redis that refuses SET, but has taken the client's DEL.
	setWhenFull = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], 1, 'PX', ARGV[1])"
	// mostCarriers bounds a write log, whose connections may be replaced without end.
	mostCarriers = 256
)

var errWritesUnconfirmed = resp.Error("ERR this connection's writes may have been lost, since Redis restarted, failed over or was cut off after them: write them again")

// writeLog is what is known of the writes that a client's next WAIT speaks for.
type writeLog struct {
	epoch    uint64 // the master's at the first of them; 0 if there is none
	carriers []carrier
	// newestLoan is when the newest borrowed connection that carried one was made. Such a connection cannot be
	// asked later. But if an older and a newer one lead to the same server, the address has not moved between them.
	newestLoan local.Time
	lost       bool
	// reported says that WAIT has confirmed them or told of their loss, so the next write begins a new log.
	reported bool
}

// carrier is a shared connection.
type carrier struct {
	via upstream.Sender
	db  int
}

// note takes a write that Redis has answered.
func (w *writeLog) note(f *forwarded) {
	epoch, used := f.epoch, carrier{f.Via, f.DB}
	loan, borrowed := f.Via.(upstream.Private)
	if borrowed {
		epoch, used = loan.Epoch(), carrier{loan.Master().Link(0), 0}
	}
	if w.epoch == 0 || w.reported {
		*w = writeLog{epoch: epoch, carriers: w.carriers[:0]}
	}
	if borrowed {
		w.newestLoan = max(w.newestLoan, loan.Began())
	}
	w.lost = w.lost || epoch != w.epoch || len(w.carriers) == mostCarriers
	if !w.lost && !slices.Contains(w.carriers, used) {
		w.carriers = append(w.carriers, used)
	}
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
	f.Kind, f.DB, f.Since = route.Blocking, 0, log.newestLoan
	if err := s.cache.Reserve(&f.Command); err != nil {
		return unsent(s, err)
	}
	proof := &sameServerProof{
		carriers: slices.Clone(log.carriers), waiter: f.Via.(upstream.Private), nonce: noncePrefix + rand.Text(),
		lifeMillis: strconv.FormatInt(2*s.tiers.Config().Upstream.DeadAfter.Milliseconds()+1, 10),
	}
	if len(proof.carriers) == 0 {
		proof.carriers = []carrier{{f.Master.Link(s.db).Writes(), s.db}}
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

// sameServerProof is a Sender that passes a call to waiter, once each carrier has been shown to lead to the same server.
type sameServerProof struct {
	carriers          []carrier // still to be shown
	waiter            upstream.Private
	waiterDB          int
	nonce, lifeMillis string
	call              *upstream.Call
}

func (p *sameServerProof) Send(call *upstream.Call) {
	if p.call = call; len(p.carriers) == 0 {
		if p.waiterDB == 0 {
			p.waiter.Send(call)
		} else {
			p.selectDB(0, func() { p.Send(call) })
		}
		return
	}
	next := p.carriers[0]
	p.carriers = p.carriers[1:]
	p.ask(next.via, []string{"SET", p.nonce, "1", "PX", p.lifeMillis}, func(resp.Value) {
		p.selectDB(next.db, p.takeNonce)
	})
}

func (p *sameServerProof) takeNonce() {
	p.ask(p.waiter, []string{"DEL", p.nonce}, func(reply resp.Value) {
		if deleted, _ := reply.Int(); deleted == 1 {
			p.Send(p.call)
		} else {
			p.fail(errWritesUnconfirmed)
		}
	})
}

func (p *sameServerProof) selectDB(db int, then func()) {
	if db == p.waiterDB {
		then()
		return
	}
	p.waiterDB = db
	p.ask(p.waiter, []string{"SELECT", strconv.Itoa(db)}, func(resp.Value) { then() })
}

// ask runs then if the command succeeds, and otherwise answers the call.
func (p *sameServerProof) ask(via upstream.Sender, args []string, then func(resp.Value)) {
	via.Send(&upstream.Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Stay: true, Receiver: upstream.ReceiverFunc(func(replies []resp.Value, err error) {
		switch {
		case err != nil:
			p.call.Receiver.Received(nil, err)
		case replies[0].Code() == "OOM" && args[0] == "SET":
			p.ask(via, []string{"EVAL", setWhenFull, "1", p.nonce, p.lifeMillis}, then)
		case replies[0].IsError():
			p.fail(resp.Error(replies[0].String() + " (to wait, tiercache has to write and delete a key " + noncePrefix + "*)"))
		default:
			then(replies[0])
		}
	})})
}

func (p *sameServerProof) fail(reply resp.Value) {
	p.waiter.Spoil()
	p.call.Receiver.Received([]resp.Value{reply}, nil)
}
