package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/local"
)

// The reads that a peer's copy may answer while Redis is down.

// mayBorrow reports a key whose read must take the read path, though it would otherwise just be forwarded.
func mayBorrow(s *session, name []byte, hash uint64) bool {
	return s.tiers.InOutageWithPeers() && !s.cache.BehindWrite(hash) && s.tiers.MayBorrow(local.KeyOf(s.db, name))
}

// soughtBy is what a command needs of one of its keys, if a peer's copy could answer it.
func soughtBy(s *session, cmd *command, args [][]byte, at int) (_ tiers.Sought, ok bool) {
	sought := tiers.Sought{Key: local.KeyOf(s.db, args[at])}
	if s.transaction == nil && s.tiers.Loaders().Match(s.db, view(args[at])) == nil { // a transaction uses only the node's own replies
		sought.Question = slices.Clone(questionOf(s, cmd, args))
	}
	if cmd.read != nil {
		sought.Want = cmd.read.wantOf(s, sought.Key)
	}
	return sought, s.watch == nil && (cmd.read != nil || sought.Question != nil)
}

// peerAnswers reports that a peer's copy will answer a command for one of its keys. If the node does not
// know, it waits to find out, and asks about the reads behind it too: a client that queues must not get an error.
func peerAnswers(s *session, r *request, at int) bool {
	if !s.tiers.InOutageWithPeers() {
		return false
	}
	sought, ok := soughtBy(s, r.command, r.args, at)
	if !ok {
		return false
	}
	holds, known := s.tiers.PeerHolds(sought)
	if !known {
		all := soughtBehind(s)
		for _, at := range r.keys {
			each, _ := soughtBy(s, r.command, r.args, at)
			all = append(all, each)
		}
		locate(s, all)
		holds, _ = s.tiers.PeerHolds(sought)
	}
	return holds
}

// peerAnswersBehind reports a read behind the command at hand that a peer's copy would answer.
func peerAnswersBehind(s *session) bool {
	if !s.tiers.InOutageWithPeers() {
		return false
	}
	all := soughtBehind(s)
	locate(s, all)
	return slices.ContainsFunc(all, func(sought tiers.Sought) bool { holds, _ := s.tiers.PeerHolds(sought); return holds })
}

func soughtBehind(s *session) (all []tiers.Sought) {
	for cmd, args := range commandsBehind(s) {
		if sought, ok := soughtBy(s, cmd, args, 1); ok {
			all = append(all, sought)
		}
	}
	return all
}

func locate(s *session, all []tiers.Sought) {
	s.cache.End()
	s.tiers.Locate(all)
}

// KeptRead is a tiers.KeptRead, from the command table.
func KeptRead(name string, args [][]byte) (asked tiers.Asked, ok bool) {
	cmd := commands[name]
	if cmd == nil || !cmd.is(keepsReply) {
		return asked, false
	}
	return askedBy(cmd, args), true
}
