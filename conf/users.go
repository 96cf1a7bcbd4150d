package conf

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// DefaultUser is whom AUTH with only a password logs in.
const DefaultUser = "default"

// checkUsers checks all but the rules, which package server parses.
func (c *Config) checkUsers(f *faults) {
	for _, name := range slices.Sorted(maps.Keys(c.Users)) {
		u, path := c.Users[name], "users."+name
		f.require(name != "" && !strings.ContainsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }),
			path, "a user's name may have no spaces")
		f.require(len(u.Password) > 0, path+".password", required)
		f.noneEmpty(path+".password", u.Password)
		f.require(strings.TrimSpace(u.Rules) != "", path+".rules", `is required; "~* &* +@all" allows everything`)
		f.require(name != DefaultUser || len(c.Password) == 0, path, "is the user that password is for; give only one of them")
	}
}
