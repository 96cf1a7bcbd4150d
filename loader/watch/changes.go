package watch

import (
	"strconv"
)

// Past these bounds on what waits for one loader, a purge is cheaper, and memory stays flat.
const (
	maxKeys    = 100_000
	maxLookups = 5_000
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

// lookup is one run of a rule's keys query.
type lookup struct {
	rule   *rule
	values string
}

// outdated is what some changes did to one loader.
type outdated struct {
	keys    map[string]struct{}
	lookups map[lookup]map[string]*string
	purge   purge

	keyWeight, lookupWeight int
}

func (o *outdated) addKey(key string) {
	if _, seen := o.keys[key]; seen || o.purge.certain {
		return
	}
	o.keys[key] = struct{}{}
	if o.keyWeight += 1 + len(key)/bytesPerEntry; o.keyWeight > maxKeys {
		o.addPurge(purgeTooMany)
	}
}

func (o *outdated) addLookup(id lookup, columns map[string]*string) {
	if _, seen := o.lookups[id]; seen || o.purge.certain {
		return
	}
	o.lookups[id] = columns
	if o.lookupWeight += 1 + len(id.values)/bytesPerEntry; o.lookupWeight > maxLookups {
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
	case o.purge.reason == "":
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
		o = &outdated{keys: map[string]struct{}{}, lookups: map[lookup]map[string]*string{}}
		c.targets[t] = o
	}
	return o
}

// addRow records a changed row of a table with these rules: one image for an
// insert or a delete, two for an update.
func (c *changes) addRow(rules []*rule, images ...image) {
	c.rows++
	for _, r := range rules {
		for _, row := range images {
			c.addImage(r, row)
		}
	}
}

func (c *changes) addImage(r *rule, row image) {
	o, l := c.of(r.target), r.target.loader.Load()
	if o.purge.certain || l == nil {
		return
	}
	columns := make(map[string]*string, len(r.columns))
	var values []byte
	for _, name := range r.columns {
		value := row(name)
		switch {
		case !value.known:
			o.addPurge(purgeUnknown)
			return
		case value.null:
			columns[name], values = nil, append(values, '-')
		case r.Keys != "":
			columns[name], values = &value.text, strconv.AppendQuote(values, value.text)
		default:
			columns[name] = &value.text
		}
	}
	if r.Keys != "" {
		o.addLookup(lookup{r, string(values)}, columns)
	} else if key, ok := r.key(l, columns); ok {
		o.addKey(key)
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
		for id, columns := range theirs.lookups {
			ours.addLookup(id, columns)
		}
	}
}
