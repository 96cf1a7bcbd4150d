package upstream

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
)

const maxRedirects = 64

var (
	asking = resp.AppendCommand(nil, "ASKING")
	// Multi and Exec enclose a transaction.
	Multi = resp.AppendCommand(nil, "MULTI")
	Exec  = resp.AppendCommand(nil, "EXEC")
)

// IsRedirection reports that Redis Cluster did not run a command because its slot is moving.
func IsRedirection(reply resp.Value) bool {
	code := reply.Code()
	return code == "MOVED" || code == "ASK" || code == "TRYAGAIN"
}

// redirect follows MOVED, ASK and TRYAGAIN, with which Redis Cluster refuses a
// command that it has not run. It reports whether it took the call.
func (r *Redis) redirect(from *pipe, call *Call, reply resp.Value) bool {
	if !r.Clustered() || !IsRedirection(reply) || call.Stay || call.redirects >= maxRedirects {
		return false
	}
	call.redirects++
	call.Detoured = true
	if reply.Code() == "TRYAGAIN" { // its keys are split between two masters for now
		if _, ok := call.Receiver.(*fenceBatch); ok {
			return false // a fence that does not exist yet would wait for the whole migration
		}
		// The pauses grow, and add up to dead_after.
		pause := r.cfg.DeadAfter * time.Duration(call.redirects) / (maxRedirects * (maxRedirects + 1) / 2)
		time.AfterFunc(pause, func() { resend(from, from.master, call) })
		return true
	}
	words := strings.Fields(reply.String())
	slot, err := strconv.Atoi(words[min(1, len(words)-1)])
	if err != nil || len(words) != 3 || slot < 0 || slot >= slotCount {
		return false
	}
	addr := completeAddr(words[2], from.master.addr)
	routes := r.routes.Load()
	switch {
	case words[0] == "MOVED" && routes.masters[routes.owners[slot]].addr != addr:
		r.redirectedTo.Store(&addr)
		routes = r.setRoutes(layout{ranges: []slotRange{{slot, slot, addr}}})
	case words[0] == "ASK" && withAddr(routes.masters, addr) == nil:
		r.redirectedTo.Store(&addr)
		routes = r.setRoutes(layout{importing: addr})
	}
	if words[0] == "ASK" {
		call = withAsking(from, call)
	}
	resend(from, withAddr(routes.masters, addr), call)
	return true
}

// resend puts a call on the same kind of connection as the one that it came
// from. Calls that were refused in order thus arrive in that order.
func resend(from *pipe, to *Master, call *Call) {
	switch {
	case to == from.master:
		from.Send(call)
	case from.patient:
		from.detour(to, call)
	case from.proto == resp.RESP2:
		to.Link(0).RESP2().Send(call)
	default:
		to.Link(0).Send(call)
	}
}

// detour moves a blocking call to a connection that ends with the client's own.
func (p *pipe) detour(to *Master, call *Call) {
	second, receiver := to.Borrow(0, p.proto, true), call.Receiver
	answered := make(chan struct{})
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		close(answered)
		receiver.Received(replies, err)
	})
	second.Send(call)
	to.redis.spawn(func() {
		select {
		case <-answered:
		case <-p.ctx.Done():
		}
		second.Close()
	})
}

// withAsking puts ASKING before each command, or before a whole transaction. If
// the result is refused too, the plain call starts over from where it was.
func withAsking(from *pipe, call *Call) *Call {
	asked := &Call{Stay: true}
	var isAsking []bool
	transaction := bytes.HasPrefix(call.Wire, Multi)
	for rest := call.Wire; len(rest) > 0; {
		if !transaction || len(isAsking) == 0 {
			asked.Wire, isAsking = append(asked.Wire, asking...), append(isAsking, true)
		}
		var command resp.Value
		command, rest, _ = resp.ParseValue(rest)
		asked.Wire, isAsking = append(asked.Wire, command...), append(isAsking, false)
	}
	asked.Count = len(isAsking)
	asked.Receiver = ReceiverFunc(func(all []resp.Value, err error) {
		var replies []resp.Value
		for i, reply := range all {
			if IsRedirection(reply) && from.master.redis.redirect(from, call, resp.Value("-TRYAGAIN\r\n")) {
				return
			}
			if !isAsking[i] {
				replies = append(replies, reply)
			}
		}
		call.Receiver.Received(replies, err)
	})
	return asked
}
