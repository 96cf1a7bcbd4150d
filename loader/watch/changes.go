package watch

import "tiercache/loader"

// Past these bounds on what waits for one loader, a purge is cheaper, and memory stays flat.
const (
	maxKeys    = 100_000
	maxLookups = 100_000
	// bytesPerEntry is how much text counts as one more key or lookup.
	bytesPerEntry = 256
)

// cell is one column of one image of a row.
type cell struct {
	text  string
	null  bool
	known bool // false if the stream does not carry the value
}

// image gives the columns of a row, before or after a change.
type image func(column string) cell

// purge is a reason to outdate all of a loader's keys. The zero value is none.
type purge struct {
	reason string
	// certain says that values were replaced, so that they must not serve as a fallback.
	certain bool
}

var (
	purgeGap       = purge{reason: "changes may have been missed"}
	purgeAltered   = purge{reason: "a watched table was altered"}
	purgeUnknown   = purge{reason: "a change did not carry a column that the key needs"}
	purgeEmptied   = purge{reason: "a watched table was truncated, dropped or replaced", certain: true}
	purgeStatement = purge{reason: "a change was logged as a statement, not as rows", certain: true}
	purgeTooMany   = purge{reason: "too many keys changed at once", certain: true}
)

// outdated is what some changes did to one loader.
type outdated struct {
	keys    map[loader.Group]struct{} // not yet spelt
	lookups map[lookup]struct{}
	purge   purge

	keyWeight, lookupWeight int
}

func (o *outdated) addKey(key loader.Group) {
	if _, seen := o.keys[key]; seen || o.purge.certain {
		return
	}
	o.keys[key] = struct{}{}
	if o.keyWeight += weightOf(key.Values); o.keyWeight > maxKeys {
		o.addPurge(purgeTooMany)
	}
}

func (o *outdated) addLookup(id lookup) {
	if _, seen := o.lookups[id]; seen || o.purge.certain {
		return
	}
	o.lookups[id] = struct{}{}
	if o.lookupWeight += weightOf(id.cells); o.lookupWeight > maxLookups {
		o.addPurge(purgeTooMany)
	}
}

// addPurge keeps the keys unless p is certain: a purge in doubt leaves stale
// copies, and those of rows that are known to have changed must still go.
func (o *outdated) addPurge(p purge) {
	switch {
	case o.purge.certain:
	case p.certain:
		*o = outdated{purge: p}
	case o.purge.reason == "", o.purge == purgeGap && p.reason != "":
		o.purge = p
	}
}

// changes is the effect of one transaction, or of several merged. The zero value is empty.
type changes struct {
	targets map[*target]*outdated
	rows    uint64
}

func (c *changes) of(t *target) *outdated {
	o := c.targets[t]
	if o == nil {
		if c.targets == nil {
			c.targets = map[*target]*outdated{}
		}
		o = &outdated{keys: map[loader.Group]struct{}{}, lookups: map[lookup]struct{}{}}
		c.targets[t] = o
	}
	return o
}

// addRow records an inserted or a deleted row of a table with these rules.
func (c *changes) addRow(rules []*rule, row image) {
	c.rows++
	for _, r := range rules {
		c.addImage(r, row)
	}
}

// addUpdate records an updated one. changed is false only for a column that is seen to be as it was.
func (c *changes) addUpdate(rules []*rule, before, after image, changed func(column string) bool) {
	c.rows++
	for _, r := range rules {
		if r.updated.any(changed) {
			c.addImage(r, before)
			c.addImage(r, after)
		}
	}
}

func (c *changes) addImage(r *rule, row image) {
	o := c.of(r.target)
	if o.purge.certain {
		return
	}
	cells := make([]cell, len(r.columns))
	texts, hasNull := make([]string, len(cells)), false
	for i, name := range r.columns {
		if cells[i] = row(name); !cells[i].known {
			o.addPurge(purgeUnknown)
			return
		}
		texts[i], hasNull = cells[i].text, hasNull || cells[i].null
	}
	if r.Keys != "" {
		o.addLookup(lookupOf(r, cells))
	} else if !hasNull {
		o.addKey(loader.Group{Given: r.given, Values: loader.Pack(texts...)})
	}
}

func (c *changes) purge(rules []*rule, p purge) {
	for _, r := range rules {
		c.of(r.target).addPurge(p)
	}
}

func (c *changes) purgeAll(targets []*target, p purge) {
	for _, t := range targets {
		c.of(t).addPurge(p)
	}
}

// merge takes over later, which must not be used afterwards.
func (c *changes) merge(later changes) {
	c.rows += later.rows
	if c.targets == nil {
		c.targets = later.targets
		return
	}
	for t, theirs := range later.targets {
		ours := c.of(t)
		ours.addPurge(theirs.purge)
		for key := range theirs.keys {
			ours.addKey(key)
		}
		for id := range theirs.lookups {
			ours.addLookup(id)
		}
	}
}
