package server

import (
	"slices"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// transaction is the commands since MULTI. The node queues them itself and sends
// them in one piece at EXEC, so a transaction holds no connection while it is open, unless it has an upload.
type transaction struct {
	queued  []queuedCommand
	size    int
	paid    int // of size, by the client's intake
	db      int // after the queued SELECTs
	aborted bool
	roster  *roster // that its commands were authorized under
	// needsNode says that the node gives or changes some of the replies.
	needsNode bool

	// conn is set once an upload has begun the transaction in Redis. Then queued[:sent] are there.
	conn     *upstream.Private
	sent     int
	planSent computedPlan
	begun    bool
	refusal  resp.Value // of one of those, for Redis's state
}

type queuedCommand struct {
	request
	db         int
	loaderKeys []int
}

var (
	queuedReply  = []byte("+QUEUED\r\n")
	errExecAbort = resp.Error("EXECABORT Transaction discarded because of previous errors.")
)

func multi(s *session, _ *request) []byte {
	if s.transaction != nil {
		return resp.Error("ERR MULTI calls can not be nested")
	}
	s.transaction = &transaction{db: s.db, roster: s.access.roster}
	return resp.OK
}

func discard(s *session, _ *request) outcome {
	if s.transaction == nil {
		return s.reply(resp.Error("ERR DISCARD without MULTI"))
	}
	return endTransaction(s, resp.OK)
}

// endTransaction forgets the queued commands and the watched keys.
func endTransaction(s *session, reply []byte) outcome {
	if s.watch != nil && !s.out.Empty() {
		return wait
	}
	endMulti(s)
	endWatch(s)
	return s.reply(reply)
}

func endMulti(s *session) {
	if t := s.transaction; t != nil {
		if s.intake.Release(t.paid); t.conn != nil {
			t.conn.Close()
		}
	}
	s.transaction = nil
}

func queueInTransaction(s *session, r *request) []byte {
	t := s.transaction
	loaderKeys, refusal := loaderKeys(s, t.db, r)
	for _, arg := range r.args {
		t.size += len(arg) + 64
	}
	switch notHere := s.srv.backend.queues(s, r); {
	case r.spec.NoMulti || r.isOwn() && r.inMulti == nil && !r.is(redisRunsInMulti):
		refusal = errNotInMulti
	case notHere != nil:
		refusal = notHere
	case t.size > int(s.tiers.Config().Limits.MaxRequest):
		refusal = resp.Error("ERR the transaction is larger than limits.max_request")
	case t.size-t.paid <= quota.Free || t.aborted:
	case s.intake.Insist(t.size - t.paid):
		t.paid = t.size
	default:
		refusal = errNoMemory
	}
	if refusal != nil {
		t.aborted, t.queued = true, nil
		return refusal
	}
	if !t.aborted {
		t.queued = append(t.queued, queuedCommand{request{r.command, r.spec, cloneArgs(r.args), slices.Clone(r.keys)}, t.db, loaderKeys})
	}
	t.needsNode = t.needsNode || r.inMulti != nil || r.amend != nil
	if r.spec.Name == "select" {
		if db, refusal := databaseNamed(s, r.args[1]); refusal == nil {
			t.db = db
		}
	}
	return queuedReply
}

func exec(s *session, _ *request) outcome {
	t := s.transaction
	if t == nil {
		return s.reply(resp.Error("ERR EXEC without MULTI"))
	}
	for i := 0; t.roster != s.access.roster && i < len(t.queued); i++ {
		if refusal := authorize(s, &t.queued[i].request); refusal != nil {
			return endTransaction(s, refusal)
		}
	}
	if s.tracking != nil {
		for i := range t.queued {
			track(s, &t.queued[i].request)
		}
	}
	t.useKeptReplies(s)
	fromCopies := copiesCanAnswer(s, t)
	needsQuiet := s.watch != nil || t.conn != nil || fromCopies || slices.ContainsFunc(t.queued, queuedCommand.loadsKeys)
	switch {
	case !t.aborted && execFromOneCopy(s, t):
	case needsQuiet && !s.out.Empty():
		return wait
	case t.aborted:
		s.out.Send(errExecAbort)
	case s.watch.isBroken(s):
		s.out.Send(nullArray(s))
	case fromCopies:
		execFromCopies(s, t)
	case execInRedis(s, t) == wait:
		return wait
	}
	endMulti(s)
	endWatch(s)
	return done
}

func (q queuedCommand) loadsKeys() bool { return len(q.toLoad(q.loaderKeys)) > 0 }

func nullArray(s *session) []byte {
	if s.proto == resp.RESP3 {
		return s.proto.Null()
	}
	return []byte("*-1\r\n")
}
