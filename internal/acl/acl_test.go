package acl

import (
	"slices"
	"strings"
	"testing"

	"tiercache/internal/glob"
)

// e2e/users compares Check with Redis. These are for what Redis has no word on.

type few struct{}

func (few) HasCategory(name string) bool { return name == "read" }

func (few) HasCommand(name string) (known, hasSubcommands bool) {
	return slices.Contains([]string{"get", "select", "client", "client|id"}, name), name == "client"
}

func TestFaultyRulesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"+gte": `"+gte" names no command`, "-client|di": "names no command", "-select|1": "names no command", "+select|": "names no command",
		"-@raed": "names no category", "+@": "names no category", "product:*": "is no ACL rule", "%X~a": "is no ACL rule", "%R": "is no ACL rule",
		"~* ~a": "no effect after ~*", "&* &a": "no effect after &*", "(+get ~a": "that no ) closes", "((+get))": "is no ACL rule",
		">hunter2": "password field", "(nopass)": "password field", "off": "password field",
	} {
		if _, err := Parse(text, few{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyRulesThatRefuseNothingAllowAll(t *testing.T) {
	for text, want := range map[string]bool{
		"~* &* +@all": true, "on allkeys\r\n\tallchannels ALLCOMMANDS +get": true, "+get (%R~* %W~* &* +@all)": true,
		"~* +@all": false, "%R~* &* +@all": false, "~* &* +@all -get": false, "~* &* +@read": false, "~* &* (+@all)": false, "~* &* +@all reset": false,
	} {
		if rules, err := Parse(text, few{}); err != nil || rules.AllowAll() != want {
			t.Errorf("%s: want %v, and the error is %v", text, want, err)
		}
	}
}

func FuzzShortcutsAllowNoMoreThanCheck(f *testing.F) {
	f.Add("~a:* +get (%W~b* +@all) (~[ab]?c +@read -get)", "a:1", "a:*")
	f.Add(`%R~a\:* ~a?* +@all`, "a:", "a?*")
	f.Add("~a* +@read", "ab", "*b")
	get := Command{"get", []string{"read"}}
	f.Fuzz(func(t *testing.T, text, name, pattern string) {
		if p := newPattern(pattern); p.matches(name) != glob.Match(pattern, name) {
			t.Fatalf("the pattern %q and its glob differ on %q", pattern, name)
		}
		rules, err := Parse(text, few{})
		if err != nil {
			return
		}
		allows := func(key Key) bool {
			return rules.Check(&Request{Command: get, FirstArg: name, Keys: []Key{key}}) == Allowed
		}
		sure := rules.AllowAll() || rules.ReadableWith(get).Match(name) || allows(Key{pattern, Read, true}) && glob.Match(pattern, name)
		if sure && !allows(Key{Name: name, Needs: Read}) {
			t.Fatalf("%q is taken to allow %q", text, name)
		}
	})
}
