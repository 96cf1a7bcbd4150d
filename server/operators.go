package server

import (
	"cmp"
	"slices"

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
	if accepts(u.passwords, password) && (u.rules == nil || mayInspect(u.rules)) {
		return Admitted
	}
	return Refused
}

// mayInspect reports rules that allow, for every key, the commands whose answers the page shows.
func mayInspect(rules *acl.Rules) bool {
	return !slices.ContainsFunc([]string{"hotkeys", "patterns", "explain", "verify"}, func(name string) bool {
		asked := acl.Request{Command: acl.Command{Name: "tiercache|" + name}, ReadsAnyKey: true}
		commands[asked.Name].rights(&asked, [][]byte{nil, nil, nil})
		return rules.Check(&asked) != acl.Allowed
	})
}
