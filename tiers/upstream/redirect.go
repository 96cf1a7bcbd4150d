package upstream

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
)

const (
	maxRedirects = 64
	// splitKeys is how Redis refuses a command whose keys are on two masters for now.
	splitKeys = "TRYAGAIN Multiple keys request during rehashing of slot"
)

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
	return r.Clustered() && !call.Stay && turnedAway(call, from.master, reply) && r.follow(from, call, reply)
}

// turnedAway tells a redirection from an error that a script has made up, perhaps
// after it wrote. Only what that master could have said of the script's keys counts.
func turnedAway(call *Call, by *Master, reply resp.Value) bool {
	if !IsRedirection(reply) {
		return false
	}
	keys, isScript := scriptKeys(call.Wire)
	switch {
	case !isScript:
		return true
	case reply.Code() == "TRYAGAIN":
		return len(keys) > 1 && reply.String() == splitKeys
	}
	slot, addr, ok := destination(reply, by)
	return ok && len(keys) > 0 && slot == Slot(keys[0].String()) && addr != by.addr
}

// scriptKeys returns the declared keys, if the first command of wire runs a script.
func scriptKeys(wire []byte) (keys []resp.Value, isScript bool) {
	command, _, _ := resp.ParseValue(wire)
	args := command.Elements()
	if len(args) < 3 || !slices.Contains([]string{"EVAL", "EVALSHA", "FCALL"}, strings.TrimSuffix(strings.ToUpper(args[0].String()), "_RO")) {
		return nil, false
	}
	count, _ := strconv.Atoi(args[2].String())
	keys = args[3:]
	return keys[:min(max(count, 0), len(keys))], true
}

// destination reads a MOVED or an ASK.
func destination(reply resp.Value, from *Master) (slot int, addr string, ok bool) {
	words := strings.Fields(reply.String())
	if len(words) != 3 {
		return 0, "", false
	}
	slot, err := strconv.Atoi(words[1])
	return slot, completeAddr(words[2], from.addr), err == nil && slot >= 0 && slot < slotCount
}

// follow sends a call where a redirection says, and reports whether it did.
func (r *Redis) follow(from *pipe, call *Call, reply resp.Value) bool {
	if call.redirects >= maxRedirects {
		return false
	}
	call.redirects++
	call.Detoured = true
	code := reply.Code()
	if code == "TRYAGAIN" { // its keys are split between two masters for now
		if call.noRetry {
			return false // a fence that does not exist yet would wait for the whole migration
		}
		if wire, changed := withoutFences(call.Wire); changed {
			call.Wire = wire
		}
		// The pauses grow, and add up to dead_after.
		pause := r.cfg.DeadAfter * time.Duration(call.redirects) / (maxRedirects * (maxRedirects + 1) / 2)
		time.AfterFunc(pause, func() { resend(from, from.master, call) })
		return true
	}
	slot, addr, ok := destination(reply, from.master)
	if !ok {
		return false
	}
	routes := r.routes.Load()
	switch {
	case code == "MOVED" && routes.masters[routes.owners[slot]].addr != addr:
		r.redirectedTo.Store(&addr)
		routes = r.setRoutes(layout{ranges: []slotRange{{slot, slot, addr}}})
	case code == "ASK" && withAddr(routes.masters, addr) == nil:
		r.redirectedTo.Store(&addr)
		routes = r.setRoutes(layout{importing: addr})
	}
	to := withAddr(routes.masters, addr)
	if code == "ASK" {
		call = withAsking(from, to, call)
	}
	resend(from, to, call)
	return true
}

// resend puts a call on the same kind of connection as the one that it came
// from. Calls that were refused in order thus arrive in that order.
func resend(from *pipe, to *Master, call *Call) {
	switch {
	case to == from.master:
		from.Send(call)
	case from.patient || from.login != Login{}:
		from.detour(to, call)
	case from.shared == nil:
		to.Link(0).Shared(from.proto, true).Send(call)
	case from.shared == &from.shared.link.copies:
		to.Link(0).Send(call)
	default:
		to.Link(0).Shared(from.proto, from.shared.writes).Send(call)
	}
}

// detour moves a blocking call, or one under a client's login, to a connection that ends with the client's own.
func (p *pipe) detour(to *Master, call *Call) {
	second, receiver := to.BorrowAs(p.login, 0, p.proto, p.patient, 0), call.Receiver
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
func withAsking(from *pipe, to *Master, call *Call) *Call {
	asked := &Call{Stay: true, Largest: call.Largest, Account: call.Account, Streams: call.Streams, queued: call.queued}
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
			if turnedAway(call, to, reply) && to.redis.follow(from, call, resp.Value("-TRYAGAIN\r\n")) {
				return
			}
			if !isAsking[i] {
				replies = append(replies, reply)
			}
		}
		call.Rest = asked.Rest
		call.Receiver.Received(replies, err)
	})
	return asked
}
