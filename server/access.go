package server

import (
	"bytes"
	"cmp"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// Logging in. users.go says who may, and permissions.go what they may then do.

var errWrongPass = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

// access is whether a client may run commands.
type access struct {
	authed bool
	// anonymous says that the node asked it for no password.
	anonymous bool
	// restricted is its user, if that has rules to keep to.
	restricted *user
	roster     *roster // that this follows from
}

// upstreamLogin is what a node with no users of its own asks for. With no password, it asks for nothing.
func upstreamLogin(s *session) upstream.Login {
	if login := s.tiers.Redis.Login(); login.Password != "" {
		return upstream.Login{User: cmp.Or(login.User, conf.DefaultUser), Password: login.Password}
	}
	return upstream.Login{User: conf.DefaultUser}
}

// logOut leaves the client with the rights of a new connection.
func logOut(s *session) {
	roster := s.srv.roster.Load()
	s.login.Store(nil)
	if len(roster.users) > 0 || upstreamLogin(s).Password != "" {
		become(s, access{roster: roster}, "")
		return
	}
	become(s, access{roster: roster, anonymous: true, authed: !s.tiers.Redis.Locked()}, conf.DefaultUser)
}

func become(s *session, a access, name string) {
	s.access = a
	s.identity.update(func(i *identity) { i.user = name })
	if s.tracking != nil {
		s.tracking.user.Store(a.restricted)
	}
}

func becomeUser(s *session, roster *roster, u *user) {
	a := access{roster: roster, authed: true}
	if u.rules != nil {
		a.restricted = u
	}
	become(s, a, u.name)
}

// followAccess comes before each run of commands.
func followAccess(s *session) {
	if roster := s.srv.roster.Load(); roster != s.access.roster {
		followRoster(s, roster)
	}
	followLock(s)
}

// followLock shuts out a client that was asked for no password while Redis demands one, or the node would give away what Redis protects.
func followLock(s *session) {
	if s.access.anonymous {
		s.access.authed = !s.tiers.Redis.Locked()
	}
}

func followRoster(s *session, roster *roster) {
	var u *user
	login := s.login.Load()
	if login != nil {
		u = roster.admits(*login)
	}
	switch was := s.access.restricted; {
	case !s.access.authed:
		logOut(s)
	case login == nil && len(roster.users) == 0: // as on Redis, it outlasts a change of the upstream's password
		s.access.roster = roster
	case u == nil:
		shutOut(s, "its user or its password is gone")
		stopTracking(s)
		become(s, access{roster: roster}, "")
	case u.rules != nil && (was == nil || was.written != u.written) && (s.subscriber != nil || s.blocked.Load() != nil):
		shutOut(s, "it waits for messages or a job, and its user has new rules")
		fallthrough
	default:
		becomeUser(s, roster, u)
	}
}

func shutOut(s *session, why string) {
	s.srv.log.Info("closing a client", "client", s.sock.Remote.String(), "user", s.identity.snapshot().user, "cause", why)
	s.end(finishing)
}

func logIn(s *session, name string, password []byte) bool {
	roster := s.srv.roster.Load()
	if len(roster.users) == 0 {
		return logInAsUpstream(s, roster, name, password)
	}
	u := roster.users[name]
	place := placeAmong(cmp.Or(u, &user{}).passwords, password)
	if place < 0 {
		return false
	}
	u.logins[place].Add(1)
	s.login.Store(&upstream.Login{User: u.name, Password: u.passwords[place]})
	becomeUser(s, roster, u)
	return true
}

func logInAsUpstream(s *session, roster *roster, name string, password []byte) bool {
	want := upstreamLogin(s)
	anonymous := want.Password == ""
	if name != want.User || anonymous && s.tiers.Redis.Locked() || !anonymous && !accepts(conf.Secrets{want.Password}, password) {
		return false
	}
	s.login.Store(nil)
	become(s, access{roster: roster, anonymous: anonymous, authed: true}, name)
	return true
}

func auth(s *session, r *request) []byte {
	name := conf.DefaultUser
	if len(r.args) == 3 {
		name = string(r.args[1])
	}
	switch {
	case len(r.args) > 3:
		return errSyntax
	case len(r.args) == 2 && s.access.anonymous:
		return resp.Error("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case !logIn(s, name, r.args[len(r.args)-1]):
		return errWrongPass
	}
	return resp.OK
}

func whoAmI(s *session, _ *request) []byte { return resp.AppendBulk(nil, s.identity.snapshot().user) }

// logRemoval says who flushed or purged.
func logRemoval(s *session, r *request) {
	if r.is(flushes | purges) {
		s.srv.log.Info("a client asked for keys to be removed", "command", r.spec.Name, "arguments", string(clip(bytes.Join(r.args[1:], []byte(" ")), 256)),
			"db", s.db, "user", s.identity.snapshot().user, "client", s.sock.Remote.String())
	}
}
