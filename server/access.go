package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers"
)

var errWrongPass = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

// Credentials is who may use a node: its own passwords, or else the upstream's. With none, anyone may.
func Credentials(cfg *conf.Config) (user string, passwords conf.Secrets) {
	if len(cfg.Password) == 0 && cfg.Upstream != nil && cfg.Upstream.Password != "" {
		return cmp.Or(cfg.Upstream.Username, "default"), conf.Secrets{cfg.Upstream.Password}
	}
	return "default", cfg.Password
}

// Accepts compares a password with each of passwords in constant time.
func Accepts(passwords conf.Secrets, password []byte) bool {
	given, matches := sha256.Sum256(password), 0
	for _, p := range passwords {
		want := sha256.Sum256([]byte(p))
		matches |= subtle.ConstantTimeCompare(given[:], want[:])
	}
	return matches == 1
}

// access is whether a client may run commands.
type access struct {
	authed bool
	// anonymous says that the node asked it for no password.
	anonymous bool
}

// logOut leaves the client with the rights of a new connection.
func logOut(s *session) {
	a, t := &s.access, s.tiers
	user, passwords := Credentials(t.Config())
	s.identity.update(func(i *identity) { i.user = user })
	a.anonymous = len(passwords) == 0
	a.authed = a.anonymous && !a.lockedOut(t)
}

// lockedOut reports a client that was asked for no password, before a Redis that
// demands one. It gets nothing, or the node would give away what Redis protects.
func (a *access) lockedOut(t *tiers.Tiers) bool { return a.anonymous && t.Redis.Locked() }

// followLock shuts a client out, or lets it back in, while it is connected.
func (a *access) followLock(t *tiers.Tiers) {
	if a.anonymous {
		a.authed = !a.lockedOut(t)
	}
}

func logIn(s *session, user string, password []byte) bool {
	a, t := &s.access, s.tiers
	want, passwords := Credentials(t.Config())
	if len(passwords) > 0 && !Accepts(passwords, password) || user != want || len(passwords) == 0 && a.lockedOut(t) {
		return false
	}
	a.authed, a.anonymous = true, len(passwords) == 0
	s.identity.update(func(i *identity) { i.user = user })
	return true
}

func auth(s *session, r *request) []byte {
	_, passwords := Credentials(s.tiers.Config())
	user := "default"
	if len(r.args) == 3 {
		user = string(r.args[1])
	}
	switch {
	case len(r.args) > 3:
		return errSyntax
	case len(r.args) == 2 && len(passwords) == 0:
		return resp.Error("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case !logIn(s, user, r.args[len(r.args)-1]):
		return errWrongPass
	}
	return resp.OK
}
