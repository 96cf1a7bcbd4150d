package server

import "tiercache/internal/resp"

// CLIENT REPLY. The reply queue is empty whenever it is muted or unmuted, so no reply falls on the wrong side.

type replyMode uint8

const (
	repliesOn replyMode = iota
	repliesOff
	skipsNext
	offAfterExec
)

func clientReply(s *session, r *request) []byte {
	switch {
	case isWord(r.args[2], "ON"):
		setReplyMode(s, repliesOn)
	case isWord(r.args[2], "OFF"):
		setReplyMode(s, repliesOff)
	case !isWord(r.args[2], "SKIP"):
		return errSyntax
	case s.replyMode != repliesOff:
		setReplyMode(s, skipsNext)
		s.skipFrom = s.commandNumber()
	}
	return resp.OK
}

// clientReplyInMulti leaves EXEC's reply short from here on, as Redis does. Redisson counts on that.
func clientReplyInMulti(s *session, r *request) []byte {
	if !isWord(r.args[2], "OFF") {
		return errNotInMulti
	}
	s.replyMode = offAfterExec
	return nil
}

func setReplyMode(s *session, mode replyMode) {
	s.replyMode = mode
	s.out.Mute(mode != repliesOn)
}

// followReplyMode comes before each command, and reports false if that has to wait for the earlier ones.
func followReplyMode(s *session) bool {
	switch {
	case s.replyMode < skipsNext, s.replyMode == skipsNext && s.commandNumber() <= s.skipFrom+1:
	case !s.out.Empty():
		return false
	case s.replyMode == skipsNext:
		setReplyMode(s, repliesOn)
	default:
		setReplyMode(s, repliesOff)
	}
	return true
}
