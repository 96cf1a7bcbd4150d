package traffic

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"tiercache/conf"
	"tiercache/loader"
)

// Whether a group's keys may be listed under `computed`. A session or a lock that is listed can be lost, so a doubt means no.

// mostSplit is how many of a refused group's members are offered by themselves.
const mostSplit = 5

// barePrefix matches a pattern that has a parameter before any word, or any text straight after Django's or Laravel's prefix.
var barePrefix = regexp.MustCompile(`^\PL*<|^[^:<]*(:\d+:|[_-]cache[:_-]*)(<(id|name|path|rest):text>|<hash:text>$)`)

type verdict struct {
	group         *group
	listing       listing
	lines, whyNot string
}

type offerer struct {
	Setting
	groups []*group
	// listed has the configured patterns and the offers so far, by name.
	listed map[string]*conf.Computed
}

func newOfferer(in Setting, groups []*group) *offerer {
	o := &offerer{in, groups, map[string]*conf.Computed{}}
	for _, l := range in.Loaders.Patterns() {
		o.listed[l.Name] = &conf.Computed{Name: l.Name, Key: l.Conf.Key, Params: l.Conf.Params, DB: l.Conf.DB}
	}
	sortByActivity(o.groups)
	return o
}

func (o *offerer) hidden(g *group) bool {
	return o.MayRead != nil && slices.ContainsFunc(g.keys, func(k *seenKey) bool { return !o.MayRead(k.key.Name()) })
}

func (o *offerer) judgeBusiest() (verdicts []verdict) {
	for _, g := range slices.Clone(o.groups[:min(len(o.groups), mostPatterns)]) {
		if g.members != nil && o.whyNot(g, g.shape.listing()) != "" {
			o.split(g)
		}
	}
	sortByActivity(o.groups)
	for _, g := range o.groups {
		if len(verdicts) == mostPatterns {
			break
		} else if o.hidden(g) {
			continue
		}
		v := verdict{group: g, listing: g.shape.listing()}
		if v.whyNot = o.whyNot(g, v.listing); v.whyNot == "" {
			v.lines = o.offer(g, v.listing)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// split takes the stampedes out of a group that cannot be offered as a whole, such as all the names under a framework's prefix.
func (o *offerer) split(g *group) {
	sortByActivity(g.members)
	var kept, taken []*group
	for _, m := range g.members {
		if len(taken) < min(mostSplit, len(g.members)-1) && m.whyNotComputed() == "" && !slices.Equal(m.shape, g.shape) {
			taken = append(taken, m)
		} else {
			kept = append(kept, m)
		}
	}
	*g, o.groups = *merge(g.db, g.shape, kept...), append(o.groups, taken...)
}

// whyNot is empty if the group can be offered.
func (o *offerer) whyNot(g *group, l listing) string {
	if why := g.whyNotComputed(); why != "" {
		return why
	}
	if barePrefix.MatchString(l.key) {
		if !slices.ContainsFunc(g.keys, func(k *seenKey) bool { return canSpell(k.key.Name()) }) {
			return "a pattern needs a prefix, and cannot spell the <, >, $, * or unprintable bytes in its keys"
		}
		return "its keys have no prefix, or only one like a framework's, so a pattern would take in sessions and locks too"
	}
	matches := g.matcher()
	if slices.ContainsFunc(g.keys, func(k *seenKey) bool { return !matches(k) }) {
		return "no pattern can be written for its keys"
	}
	for _, other := range o.groups {
		if other == g || !slices.ContainsFunc(other.keys, matches) {
			continue
		} else if o.hidden(other) {
			return "it would take in other keys too"
		}
		return "it would take in keys of " + other.shape.listing().key + " too"
	}
	for _, other := range o.listed {
		if other.DB == g.db && compile(other, l.computed(other.Name+"2", g.db)) == nil {
			return "it overlaps a pattern that is configured, or offered above"
		}
	}
	return ""
}

func (l listing) computed(name string, db int) *conf.Computed {
	c := &conf.Computed{Name: name, Key: l.key, DB: db, Params: map[string]conf.Param{}}
	for _, param := range l.regexes {
		c.Params[param[0]] = conf.Param{Regex: param[1]}
	}
	return c
}

// compile returns nil for patterns that a node would refuse.
func compile(patterns ...*conf.Computed) *loader.Set {
	cfg := &conf.Config{Computed: map[string]*conf.Computed{}}
	for _, p := range patterns {
		cfg.Computed[p.Name] = p
	}
	set, _ := loader.New(cfg, slog.New(slog.DiscardHandler))
	return set
}

// matcher matches keys as a node would with the group's pattern.
func (g *group) matcher() func(*seenKey) bool {
	set := compile(g.shape.listing().computed("group", g.db))
	return func(k *seenKey) bool { return set != nil && set.Match(k.key.DB(), k.key.Name()) != nil }
}

// offer returns the lines. Their text is printable, and for that Go's quoting is also YAML's.
func (o *offerer) offer(g *group, l listing) string {
	name := g.shape.name()
	for n := 2; o.listed[name] != nil; n++ {
		name = fmt.Sprint(g.shape.name(), n)
	}
	o.listed[name] = l.computed(name, g.db)
	lines := []string{fmt.Sprintf("key: %q", l.key)}
	var params []string
	for _, param := range l.regexes {
		params = append(params, fmt.Sprintf("%s: {regex: %q}", param[0], param[1]))
	}
	if len(params) > 0 {
		lines = append(lines, "params: {"+strings.Join(params, ", ")+"}")
	}
	if g.db != 0 {
		lines = append(lines, fmt.Sprint("db: ", g.db))
	}
	slow := g.fillTime(0.9)
	if wait := (slow * 3 / 2).Round(100 * time.Millisecond); wait > conf.DefaultWait {
		lines = append(lines, fmt.Sprintf("wait: %v  # keep your client's timeout above this", wait))
	}
	if lease := (2 * slow).Round(time.Second); lease > conf.DefaultLease {
		lines = append(lines, fmt.Sprint("lease: ", lease))
	}
	if len(o.Config.Regions) > 0 {
		lines = append(lines, "settle: 0s  # with regions: how far this region's SQL replica may lag")
	}
	return fmt.Sprintf("computed:\n  %s:\n    %s\n", name, strings.Join(lines, "\n    "))
}
