package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"tiercache/conf"
	"tiercache/internal/acl"
	"tiercache/tiers/upstream"
)

// roster is who may log in, under one configuration. With no users, the upstream's credentials decide.
type roster struct{ users map[string]*user }

// user does not change. A reload makes another of the same name.
type user struct {
	name      string
	passwords conf.Secrets
	logins    []*atomic.Uint64 // with each password
	denied    *atomic.Uint64

	// rules is nil for a user who may do everything. Then the rest is not set.
	rules    *acl.Rules
	written  string // the rules
	readable acl.Patterns
	// hits has, for each row of the table, keys whose copies the user is sure to be allowed.
	hits []acl.Patterns
}

// newRoster carries on the counts of old, which may be nil.
func newRoster(cfg *conf.Config, old *roster) (*roster, error) {
	r := &roster{users: make(map[string]*user)}
	if len(cfg.Password) > 0 {
		r.add(conf.DefaultUser, cfg.Password, old)
	}
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(cfg.Users)) {
		rules, err := acl.Parse(cfg.Users[name].Rules, vocabulary{})
		if err != nil {
			faults = append(faults, cfg.Errorf("users."+name+".rules", "%w", err))
		} else if u := r.add(name, cfg.Users[name].Password, old); !rules.AllowAll() {
			u.restrict(rules, cfg.Users[name].Rules)
		}
	}
	return r, errors.Join(faults...)
}

// CheckUsers returns what is wrong with the users' rules.
func CheckUsers(cfg *conf.Config) error {
	_, err := newRoster(cfg, nil)
	return err
}

func (r *roster) add(name string, passwords conf.Secrets, old *roster) *user {
	u, before := &user{name: name, passwords: passwords}, &user{denied: new(atomic.Uint64)}
	if old != nil {
		before = cmp.Or(old.users[name], before)
	}
	for _, password := range passwords {
		count := new(atomic.Uint64)
		if at := slices.Index(before.passwords, password); at >= 0 {
			count = before.logins[at]
		}
		u.logins = append(u.logins, count)
	}
	u.denied, r.users[name] = before.denied, u
	return u
}

func (u *user) restrict(rules *acl.Rules, written string) {
	u.rules, u.written, u.readable, u.hits = rules, written, rules.Readable(), make([]acl.Patterns, len(table))
	for i, cmd := range table {
		if spec := upstream.Standard().Lookup(cmd.name); spec != nil && (cmd.read != nil || cmd.is(keepsReply)) {
			u.hits[i] = rules.ReadableWith(acl.Command{Name: spec.Name, Categories: spec.Categories})
		}
	}
}

// admits returns the user that a login is for now, or nil.
func (r *roster) admits(login upstream.Login) *user {
	if u := r.users[login.User]; u != nil && slices.Contains(u.passwords, login.Password) {
		return u
	}
	return nil
}

// moduleCategories are those that Redis 8's own modules add.
var moduleCategories = []string{"json", "search", "timeseries", "bloom", "cuckoo", "cms", "topk", "tdigest"}

// vocabulary does not ask Redis, so that a configuration means the same while that is down.
type vocabulary struct{}

func (vocabulary) HasCategory(name string) bool {
	return slices.Contains(moduleCategories, name) ||
		slices.ContainsFunc(upstream.Standard().WithSubcommands(), func(spec *upstream.Spec) bool { return slices.Contains(spec.Categories, name) })
}

func (vocabulary) HasCommand(name string) (known, hasSubcommands bool) {
	spec := upstream.Standard().Lookup(name)
	if cmd := commands[name]; spec == nil && cmd != nil {
		spec = cmd.own
	}
	isModules := strings.Contains(strings.Trim(name, "."), ".")
	return spec != nil || isModules, spec != nil && spec.Subcommands != nil
}

// accepts compares a password with each of passwords in constant time.
func accepts(passwords conf.Secrets, password []byte) bool {
	return placeAmong(passwords, password) >= 0
}

func placeAmong(passwords conf.Secrets, password []byte) int {
	given, place := sha256.Sum256(password), -1
	for i, p := range slices.Backward(passwords) {
		want := sha256.Sum256([]byte(p))
		place = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(given[:], want[:]), i, place)
	}
	return place
}

// UserStats is one user's counts. The lists have an element for each of its passwords.
type UserStats struct {
	Name    string
	Clients []int
	Logins  []uint64
	Denied  uint64
}

// userStats needs s.mu.
func (s *Server) userStats() (stats []UserStats) {
	users, clients := s.roster.Load().users, make(map[upstream.Login]int)
	for _, c := range s.conns {
		if login := c.login.Load(); login != nil {
			clients[*login]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(users)) {
		u := users[name]
		st := UserStats{Name: name, Denied: u.denied.Load()}
		for i, password := range u.passwords {
			st.Clients, st.Logins = append(st.Clients, clients[upstream.Login{User: name, Password: password}]), append(st.Logins, u.logins[i].Load())
		}
		stats = append(stats, st)
	}
	return stats
}

// setRoster has every client follow it now, idle ones too.
func (s *Server) setRoster(next *roster) {
	s.roster.Store(next)
	for _, c := range s.clients() {
		c.wake()
	}
}
