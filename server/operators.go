package server

import (
	"cmp"

	"tiercache/conf"
	"tiercache/internal/acl"
)

// Admission is how a login stands for a page that shows any key's name.
type Admission uint8

// The admissions.
const (
	Refused Admission = iota // the login is wrong, or its user's rules forbid that
	Admitted
	Unasked // the node has no password
)

// Admit judges a login as clients' are judged, but takes a name that is nobody's for the default user's.
func (s *Server) Admit(name string, password []byte) Admission {
	users := s.roster.Load().users
	u := cmp.Or(users[name], users[conf.DefaultUser], &user{})
	if len(users) == 0 {
		inherited := s.tiers.Redis.Login().Password
		if inherited == "" {
			return Unasked
		}
		u.passwords = conf.Secrets{inherited}
	}
	if accepts(u.passwords, password) && (u.rules == nil || maySeeEveryKey(u.rules)) {
		return Admitted
	}
	return Refused
}

// maySeeEveryKey reports rules under which TIERCACHE HOTKEYS would hide nothing.
func maySeeEveryKey(rules *acl.Rules) bool {
	const hotKeys = "tiercache|hotkeys"
	asked := acl.Request{Command: acl.Command{Name: hotKeys}, ReadsAnyKey: true}
	commands[hotKeys].rights(&asked, nil)
	return rules.Check(&asked) == acl.Allowed
}
