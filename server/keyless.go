package server

import (
	"strings"

	"tiercache/tiers"
	"tiercache/tiers/route"
)

// On Redis Cluster, a command with no key goes to every master if its row can merge
// the replies, and to one if its row says that any will do. Every other is refused.

// keylessRefusal returns why a command cannot be sent to Redis Cluster, or nil.
func keylessRefusal(s *session, r *request) []byte {
	switch name := r.spec.Name; {
	case !s.tiers.Redis.Clustered():
		return nil
	case len(r.keys) > 0 && !namesIndex(name), r.is(anyMaster | nodeRunsInMulti), strings.HasSuffix(name, "|help"):
		return nil
	case r.merge == nil && name != "scan":
		return refusedOnCluster(r)
	case s.transaction != nil:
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
func killScript(s *session, r *request) outcome {
	g := &gathered{s: s, merge: r.merge, mergesErrors: true}
	for _, place := range s.tiers.Redis.Everywhere() {
		part := g.add(r, place)
		part.Kind, part.DB = route.Exclusive, 0
	}
	return g.send(true)
}
