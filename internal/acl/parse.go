package acl

import (
	"errors"
	"fmt"
	"strings"
)

// Vocabulary is the names that rules may use. A misspelt one would leave allowed what it was to refuse.
type Vocabulary interface {
	HasCategory(name string) bool
	// HasCommand takes a subcommand's name too.
	HasCommand(name string) (known, hasSubcommands bool)
}

var errLogin = errors.New("has a rule about logging in, such as off, nopass or >password; leave those out, and use the user's password field")

// Parse reads rules as ACL SETUSER takes them, with any white space between.
func Parse(text string, names Vocabulary) (*Rules, error) {
	rules := &Rules{selectors: make([]selector, 1)}
	var open *selector // the one in parentheses
	for word := range strings.FieldsSeq(text) {
		if open == nil && strings.HasPrefix(word, "(") {
			open, word = new(selector), word[1:]
		}
		var err error
		switch inner, closes := strings.CutSuffix(word, ")"); {
		case open != nil:
			if err = open.apply(inner, names); closes {
				rules.selectors, open = append(rules.selectors, *open), nil
			}
		case strings.EqualFold(word, "clearselectors"):
			rules.selectors = rules.selectors[:1]
		case strings.EqualFold(word, "reset"):
			rules.selectors = make([]selector, 1)
		default:
			err = rules.selectors[0].apply(word, names)
		}
		if err != nil {
			return nil, err
		}
	}
	if open != nil {
		return nil, errors.New("has a ( that no ) closes")
	}
	return rules, nil
}

func (s *selector) apply(word string, names Vocabulary) error {
	switch lower := strings.ToLower(word); lower {
	case "", "on", "sanitize-payload": // a line of ACL LIST has these, and they change nothing
	case "off", "nopass", "resetpass":
		return errLogin
	case "allkeys", "~*":
		s.allKeys, s.keys = true, []keyPattern{{newPattern("*"), Read | Write}}
	case "resetkeys":
		s.allKeys, s.keys = false, nil
	case "allchannels", "&*":
		s.channels = []string{"*"}
	case "resetchannels":
		s.channels = nil
	case "allcommands", "+@all", "nocommands", "-@all":
		s.allCommands, s.commands = lower == "allcommands" || lower == "+@all", nil
	default:
		switch word[0] {
		case '~', '%':
			return s.addKeys(word)
		case '&':
			return s.addChannels(word)
		case '+', '-':
			return s.addCommands(lower, names)
		case '>', '<', '#', '!': // not quoted, since it holds a password
			return errLogin
		}
		return fmt.Errorf("%q is no ACL rule: want ~key, &channel, +command, -command, +@category or the like", word)
	}
	return nil
}

func (s *selector) addKeys(word string) error {
	flags, text, _ := strings.Cut(word, "~")
	gives, ok := map[string]Permission{"": Read | Write, "%R": Read, "%W": Write, "%RW": Read | Write, "%WR": Read | Write}[strings.ToUpper(flags)]
	switch {
	case !ok || flags == word:
		return fmt.Errorf("%q is no ACL rule: want %%R~key, %%W~key or %%RW~key", word)
	case s.allKeys:
		return fmt.Errorf("%q has no effect after ~*, which allows every key", word)
	}
	for i := range s.keys {
		if s.keys[i].glob == text {
			s.keys[i].gives |= gives
			return nil
		}
	}
	s.keys = append(s.keys, keyPattern{newPattern(text), gives})
	return nil
}

func (s *selector) addChannels(word string) error {
	if s.hasChannel("*", true) {
		return fmt.Errorf("%q has no effect after &*, which allows every channel", word)
	}
	s.channels = append(s.channels, word[1:])
	return nil
}

func (s *selector) addCommands(word string, names Vocabulary) error {
	rule := commandRule{allows: word[0] == '+', name: word[1:]}
	if category, ok := strings.CutPrefix(rule.name, "@"); ok {
		if rule.name, rule.category = "", category; !names.HasCategory(category) {
			return fmt.Errorf("%q names no category that Redis has", word)
		}
	} else if known, _ := names.HasCommand(rule.name); !known {
		// +select|0 allows a command that has no subcommands with that first argument only.
		name, firstArg, _ := strings.Cut(rule.name, "|")
		if known, hasSubcommands := names.HasCommand(name); !known || hasSubcommands || !rule.allows || firstArg == "" {
			return fmt.Errorf("%q names no command that Redis has", word)
		}
	}
	s.commands = append(s.commands, rule)
	return nil
}
