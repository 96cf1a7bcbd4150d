package server

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"tiercache/conf"
	"tiercache/internal/acl"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// What a user's rules allow. Every command passes authorize before it runs, but for the hits that mayHit lets through.

var (
	errKeyDenied     = resp.Error("NOPERM No permissions to access a key")
	errChannelDenied = resp.Error("NOPERM No permissions to access a channel")
)

var ruleRequests = sync.Pool{New: func() any { return new(acl.Request) }}

// mayHit is true only if authorize would allow a read of one key. If not, the read takes the long way.
func (a *access) mayHit(cmd *command, name []byte) bool {
	return a.restricted == nil || a.restricted.hits[cmd.index].Match(view(name))
}

// authorize returns the error reply to a command that the client's user may not run.
func authorize(s *session, r *request) []byte {
	refusal := denial(s, r)
	if refusal != nil {
		s.access.restricted.denied.Add(1)
		var firstKey []byte
		if len(r.keys) > 0 {
			firstKey = clip(r.args[r.keys[0]], 128)
		}
		s.srv.log.Debug("a user's rules refused a command", "user", s.access.restricted.name, "command", r.spec.Name, "first_key", string(firstKey))
	}
	return refusal
}

// denial is authorize without the count.
func denial(s *session, r *request) []byte {
	u := s.access.restricted
	if u == nil || r.is(beforeAuth) || u.surelyReads(r) {
		return nil
	}
	asked := ruleRequests.Get().(*acl.Request)
	defer ruleRequests.Put(asked)
	describeForRules(asked, s, r)
	switch u.rules.Check(asked) {
	case acl.CommandDenied:
		return resp.Error(fmt.Sprintf("NOPERM User %s has no permissions to run the '%s' command", u.name, asked.Name))
	case acl.KeyDenied:
		return errKeyDenied
	case acl.ChannelDenied:
		return errChannelDenied
	case acl.OtherKeysDenied:
		return resp.Error("ERR BY and GET options of SORT denied due to insufficient ACL permissions.")
	}
	if r.isOpaque() && u.name == conf.DefaultUser { // Redis takes any password for a default user that has none
		return upstream.ErrNoSuchLogin
	}
	return nil
}

// surelyReads is mayHit for a read of several keys.
func (u *user) surelyReads(r *request) bool {
	if r.read == nil || r.own == nil || !u.rules.HasOneSelector() {
		return false
	}
	readable := u.hits[r.index]
	for _, at := range r.keys {
		if !readable.Match(view(r.args[at])) {
			return false
		}
	}
	return true
}

// isOpaque reports a command that may do more than its arguments say, so that only Redis can hold it to a user's rights.
func (r *request) isOpaque() bool {
	return r.effect == tiers.Anything || r.spec.Foreign && !r.is(keepsReply)
}

// loginFor is the user that Redis must run a command as, or none for the node's own.
func loginFor(s *session, r *request) upstream.Login {
	if s.access.restricted == nil || !r.isOpaque() {
		return upstream.Login{}
	}
	return *s.login.Load()
}

// describeForRules goes by Redis's own account of the command where there is one, since versions differ.
func describeForRules(asked *acl.Request, s *session, r *request) {
	spec := r.spec
	if spec == r.own {
		var listed *upstream.Spec
		if catalog := s.tiers.Redis.Catalog(); catalog != nil {
			listed = catalog.Lookup(spec.Name)
		}
		if listed == nil || len(listed.Keys) < len(spec.Keys) {
			listed = upstream.Standard().Lookup(spec.Name)
		}
		if listed != nil && listed.Subcommands != nil && len(r.args) > 1 { // one row answers for all of them
			listed = cmp.Or(listed.Subcommands[string(lower(nil, r.args[1]))], listed)
		}
		spec = cmp.Or(listed, spec)
	}
	*asked = acl.Request{Command: acl.Command{Name: spec.Name, Categories: spec.Categories}, Keys: appendNeeds(asked.Keys[:0], r, spec)}
	if len(r.args) > 1 {
		asked.FirstArg = view(r.args[1])
	}
	if r.rights != nil {
		r.rights(asked, r.args)
	}
}

func appendNeeds(keys []acl.Key, r *request, spec *upstream.Spec) []acl.Key {
	if r.findKeys != nil && len(spec.Keys) > 0 { // MIGRATE moves all of its keys, and the others store in all but the first
		for i, at := range r.keys {
			needs := acl.Write
			if i == 0 || r.effect == tiers.Deletes {
				needs = spec.Keys[0].Needs
			}
			keys = append(keys, acl.Key{Name: view(r.args[at]), Needs: needs})
		}
		return keys
	}
	var space [8]int
	for i := range spec.Keys {
		if k := &spec.Keys[i]; !k.NotKeys {
			for _, at := range k.AppendKeys(space[:0], r.args) {
				keys = append(keys, acl.Key{Name: view(r.args[at]), Needs: k.Needs})
			}
		}
	}
	return keys
}

// The rows' rights: what a command needs that its key specification does not say.

func setRights(asked *acl.Request, args [][]byte) {
	// An argument of an upload that has yet to come is nil, and may be GET.
	if !slices.ContainsFunc(args[3:], func(arg []byte) bool { return arg == nil || isWord(arg, "GET") }) {
		asked.Keys[0].Needs = acl.Write
	}
}

func bitfieldRights(asked *acl.Request, args [][]byte) {
	for rest := args[2:]; len(rest) > 0; {
		switch {
		case isWord(rest[0], "GET") && len(rest) >= 3:
			rest = rest[3:]
		case isWord(rest[0], "OVERFLOW") && len(rest) >= 2:
			rest = rest[2:]
		default:
			return
		}
	}
	for i := range asked.Keys {
		asked.Keys[i].Needs = acl.Read
	}
}

func sortRights(asked *acl.Request, args [][]byte) {
	sortOptions(args, func(option []byte, at int) {
		asked.ReadsAnyKey = asked.ReadsAnyKey || isWord(option, "GET") || isWord(option, "BY") && slices.Contains(args[at], '*')
	})
}

func publishRights(asked *acl.Request, args [][]byte) { asked.Channels = []string{view(args[1])} }

func subscribeRights(asked *acl.Request, args [][]byte) {
	for _, name := range args[1:] {
		asked.Channels = append(asked.Channels, view(name))
	}
	asked.ChannelsArePatterns = asked.Name == "psubscribe"
}

// ownRights describes a command that Redis does not have. Its key, if it needs anything, follows its name.
func ownRights(categories string, needs acl.Permission) func(*acl.Request, [][]byte) {
	list := strings.Fields(categories)
	return func(asked *acl.Request, args [][]byte) {
		if asked.Categories, asked.Keys = list, asked.Keys[:0]; needs != 0 {
			name := args[1+strings.Count(asked.Name, "|")]
			asked.Keys = append(asked.Keys, acl.Key{Name: view(name), Needs: needs, IsGlob: asked.Name == "tiercache|purge"})
		}
	}
}

// mayRead is for the names of keys that the node tells a client of. A nil user is unrestricted.
func (u *user) mayRead(name string) bool { return u == nil || u.readable.Match(name) }
