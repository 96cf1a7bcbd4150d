// Package acl judges commands by Redis's ACL rules. It knows no command: each [Request] says what its own is.
package acl

import (
	"slices"
	"strings"

	"tiercache/internal/glob"
)

// Permission is what a command needs of a key. One that only looks at a key's type or size needs none.
type Permission uint8

// The permissions.
const (
	Read Permission = 1 << iota
	Write
)

// Command is one command or subcommand.
type Command struct {
	// Name is in lower case; a subcommand's is like "client|id".
	Name string
	// Categories are in lower case, with no @.
	Categories []string
}

// Request is what a client asks for.
type Request struct {
	Command
	FirstArg string
	Keys     []Key
	// ReadsAnyKey says that it reads keys that it does not name.
	ReadsAnyKey bool
	Channels    []string
	// ChannelsArePatterns says that they must be among the rules' as they are.
	ChannelsArePatterns bool
}

// Key is a key that a request names.
type Key struct {
	Name  string
	Needs Permission
	// IsGlob says that it stands for every key that it matches.
	IsGlob bool
}

// Verdict is why a request is refused, or Allowed.
type Verdict uint8

// The verdicts. Where selectors differ, Redis reports the last of these.
const (
	Allowed Verdict = iota
	CommandDenied
	KeyDenied
	ChannelDenied
	OtherKeysDenied
)

// Rules is one user's. A request is allowed if one of the selectors allows all of it.
type Rules struct{ selectors []selector }

type selector struct {
	// commands has the rules since the last +@all or -@all, which set allCommands.
	allCommands bool
	commands    []commandRule
	allKeys     bool // ~* has been given, after which a pattern is a mistake
	keys        []keyPattern
	channels    []string
}

// commandRule names a category, or a command with or without its second word.
type commandRule struct {
	allows   bool
	category string
	name     string
}

type keyPattern struct {
	Pattern
	gives Permission
}

// Check judges a request.
func (r *Rules) Check(req *Request) Verdict {
	worst := CommandDenied
	for i := range r.selectors {
		verdict := r.selectors[i].check(req)
		if verdict == Allowed {
			return Allowed
		}
		worst = max(worst, verdict)
	}
	return worst
}

func (s *selector) check(req *Request) Verdict {
	switch {
	case !s.runs(req.Command, req.FirstArg):
		return CommandDenied
	case slices.ContainsFunc(req.Keys, func(key Key) bool { return !s.gives(key) }):
		return KeyDenied
	case slices.ContainsFunc(req.Channels, func(name string) bool { return !s.hasChannel(name, req.ChannelsArePatterns) }):
		return ChannelDenied
	case req.ReadsAnyKey && !s.gives(Key{"*", Read, true}):
		return OtherKeysDenied
	}
	return Allowed
}

// runs goes by the last rule that speaks of the command.
func (s *selector) runs(cmd Command, firstArg string) bool {
	container, _, _ := strings.Cut(cmd.Name, "|")
	for _, rule := range slices.Backward(s.commands) {
		if rule.category != "" {
			if slices.Contains(cmd.Categories, rule.category) {
				return rule.allows
			}
			continue
		}
		name, second, hasSecond := strings.Cut(rule.name, "|")
		if rule.name == cmd.Name || name == container && (!hasSecond || name == cmd.Name && strings.EqualFold(second, firstArg)) {
			return rule.allows
		}
	}
	return s.allCommands
}

func (s *selector) gives(key Key) bool {
	return slices.ContainsFunc(s.keys, func(p keyPattern) bool {
		if key.IsGlob {
			return p.gives&key.Needs == key.Needs && p.covers(key.Name)
		}
		return p.gives&key.Needs == key.Needs && p.matches(key.Name)
	})
}

func (s *selector) hasChannel(name string, isPattern bool) bool {
	return slices.ContainsFunc(s.channels, func(pattern string) bool {
		return pattern == "*" || isPattern && pattern == name || !isPattern && glob.Match(pattern, name)
	})
}

// AllowAll reports rules that refuse nothing.
func (r *Rules) AllowAll() bool {
	return slices.ContainsFunc(r.selectors, func(s selector) bool {
		return s.allCommands && !slices.ContainsFunc(s.commands, func(rule commandRule) bool { return !rule.allows }) &&
			s.gives(Key{"*", Read | Write, true}) && s.hasChannel("*", true)
	})
}

// HasOneSelector reports that a command is allowed several keys if it is allowed each.
func (r *Rules) HasOneSelector() bool { return len(r.selectors) == 1 }

// Readable is the keys that may be read at all.
func (r *Rules) Readable() Patterns { return r.readable(func(*selector) bool { return true }) }

// ReadableWith is keys for which Check is sure to allow a command that reads one key.
func (r *Rules) ReadableWith(cmd Command) Patterns {
	return r.readable(func(s *selector) bool { return s.runs(cmd, "") })
}

func (r *Rules) readable(counts func(*selector) bool) (patterns Patterns) {
	for i := range r.selectors {
		for _, p := range r.selectors[i].keys {
			if p.gives&Read != 0 && counts(&r.selectors[i]) {
				patterns = append(patterns, p.Pattern)
			}
		}
	}
	return patterns
}
