package loader

import (
	"math/bits"
	"strconv"
)

// mostGlobs is how many groups are purged one by one, each with a scan, in place of their whole loader.
const mostGlobs = 4

// Name is a group as another region is told of it: packed, Given in decimal and then the values.
func (g Group) Name() string { return Pack(strconv.FormatUint(uint64(g.Given), 10)) + g.Values }

// GroupNamed is the inverse of Name. It reports false for what is no group of this loader's.
func (l *Loader) GroupNamed(name string) (Group, bool) {
	parts := Unpack(name)
	if len(parts) == 0 {
		return Group{}, false
	}
	given, _ := strconv.ParseUint(parts[0], 10, 64)
	g := Group{ParamSet(given), Pack(parts[1:]...)}
	return g, g.Name() == name && g.Given&^l.AllParams() == 0 && bits.OnesCount64(given) == len(parts)-1
}

// GlobsOf returns a few Redis globs that cover the groups' keys, and may cover others.
func (l *Loader) GlobsOf(groups []Group) (globs []string) {
	if len(groups) > mostGlobs {
		return []string{"*"}
	}
	for _, g := range groups {
		globs = append(globs, l.GlobOf(g))
	}
	return globs
}
