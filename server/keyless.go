package server

import (
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// On Redis Cluster, a command with no key goes to every master if its row can merge
// the replies, and to one if its row says that any will do. Every other is refused.

// keylessRefusal returns why a command cannot be sent to Redis Cluster, or nil.
func (c *conn) keylessRefusal(r *request) []byte {
	switch name := r.spec.Name; {
	case c.tiers.Redis == nil || !c.tiers.Redis.Clustered():
		return nil
	case len(r.keys) > 0 && !namesIndex(name), r.is(anyMaster | nodeRunsInMulti), strings.HasSuffix(name, "|help"):
		return nil
	case r.merge == nil && name != "scan":
		return refusedOnCluster(r)
	case c.transaction != nil:
		return refused(name, "on Redis Cluster it needs every master, and a transaction runs on one; send it outside MULTI")
	}
	return nil
}

// namesIndex reports a search command. Some versions list its index as a key, though it covers those of every master.
func namesIndex(command string) bool {
	return strings.HasPrefix(command, "ft.") && !strings.HasPrefix(command, "ft.sug")
}

func refusedOnCluster(r *request) []byte {
	switch {
	case r.effect == tiers.Anything && len(r.spec.Keys) > 0:
		return refused(r.spec.Name, "on Redis Cluster a script that declares no key would see only one master; declare a key to choose which")
	case r.inMulti != nil:
		return refused(r.spec.Name, "on Redis Cluster a client's writes go to several masters, so it cannot wait for their replicas")
	}
	return refused(r.spec.Name, "it names no key, so on Redis Cluster it would cover only one master; send it to each master itself")
}

// killScript serves SCRIPT KILL and FUNCTION KILL. Each master is asked on a connection of
// its own, since the script may hold up the shared one, and in database 0, since SELECT would get BUSY.
func (c *conn) killScript(r *request) {
	if !c.enter(privateLane) {
		return
	}
	var parts []*forwarded
	var loans []upstream.Private
	for _, master := range c.tiers.Redis.Masters() {
		if !c.withDescriptor(func() { loans = append(loans, master.Borrow(0, resp.RESP3, false)) }) {
			for _, loan := range loans {
				loan.Close()
			}
			return
		}
		f := c.prepare(r, r.args)
		f.Via = oneCall{loans[len(loans)-1]}
		parts = append(parts, f)
	}
	c.gather(&gathered{parts: parts, merge: r.merge, mergesErrors: true})
	c.stalled = true
}

// oneCall is a borrowed connection that closes after its first call, whatever has become of the client.
type oneCall struct{ loan upstream.Private }

func (o oneCall) Send(call *upstream.Call) {
	receiver := call.Receiver
	call.Receiver = upstream.ReceiverFunc(func(replies []resp.Value, err error) {
		receiver.Received(replies, err)
		o.loan.Close()
	})
	o.loan.Send(call)
}
