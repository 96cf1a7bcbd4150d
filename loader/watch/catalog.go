package watch

import (
	"errors"
	"slices"
	"strings"

	"tiercache/internal/check"
	"tiercache/loader"
)

// severity is what a failed finding does to the stream.
type severity int

const (
	degrades severity = iota // it works, at a cost or with an exception
	blinds                   // it runs, but lacks a table's changes
	stops                    // it cannot run
)

// finding is one requirement. The text of its error is ours, so clients may see it.
type finding struct {
	check.Result
	severity severity
	affects  []*rule // nil for all
}

// catalog is the outcome of an inspection.
type catalog struct {
	findings []finding
	// about is the rules that the next findings affect, or nil for all.
	about       []*rule
	definitions map[string]*definition // by the table's name in the configuration
	// cascading has the columns whose updates count for a rule because a foreign key passes them on unseen.
	cascading map[*rule][]string
	shapes    shapes
	// end is how far the log had come.
	end uint64
	// spent asks for a new stream to take over, since this one makes the server keep its log.
	spent bool
}

// definition is a watched table, in texts that change whenever its rows may have changed unseen.
type definition struct {
	whole    string
	columns  []columnDefinition
	caseless bool // the names of columns are
	// holds reports whether the rows of a table that a query reads are among this one's.
	holds func(loader.TableRead) bool
	// coarse, unless empty, says how to make the stream show which columns an update changed.
	coarse string
}

type columnDefinition struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

func (d *definition) isAmong(c columnDefinition, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == c.Name || d.caseless && strings.EqualFold(name, c.Name) })
}

func (d *definition) has(name string) bool {
	return slices.ContainsFunc(d.columns, func(c columnDefinition) bool { return d.isAmong(c, []string{name}) })
}

func newCatalog() *catalog {
	return &catalog{definitions: map[string]*definition{}, cascading: map[*rule][]string{}, shapes: shapes{}}
}

// beginTable comes before the findings about a table, and returns its definition to be filled in.
func (c *catalog) beginTable(name string, rules []*rule) *definition {
	c.about, c.definitions[name] = rules, &definition{}
	return c.definitions[name]
}

// require records a finding, and returns ok.
func (c *catalog) require(ok bool, s severity, what, problem, remedy string) bool {
	f := finding{Result: check.Result{What: what}, severity: s, affects: c.about}
	if !ok {
		f.Err, f.Remedy = errors.New(problem), remedy
	}
	c.findings = append(c.findings, f)
	return ok
}

// note records something that only `check` tells.
func (c *catalog) note(what, note string) {
	c.findings = append(c.findings, finding{Result: check.Result{What: what, Note: note}})
}

// failure returns the first failed finding of that severity, or nil.
func (c *catalog) failure(s severity) error {
	for _, f := range c.findings {
		if f.Err != nil && f.severity == s {
			return &fault{cause: f.Err.Error(), remedy: f.Remedy}
		}
	}
	return nil
}

// unheard lists the targets that lack some of their changes.
func (c *catalog) unheard(p *plan) (ids []targetID) {
	for _, t := range p.targets {
		if slices.ContainsFunc(c.findings, func(f finding) bool {
			return f.Err != nil && f.severity == blinds && (f.affects == nil || slices.ContainsFunc(f.affects, func(r *rule) bool { return r.target == t }))
		}) {
			ids = append(ids, t.id)
		}
	}
	return ids
}
