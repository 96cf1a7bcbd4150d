package tiers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
)

// Whether the cache is right. VERIFY is here, and sweep.go and audit.go are for many keys. All three use a
// comparison (compare.go), which takes one look at SQL and the tiers (look.go), and another if they differ.

// Verdict is how one place, or a key as a whole, compares with SQL. Each outweighs those before it.
type Verdict uint8

// The verdicts.
const (
	NotCached Verdict = iota
	NotCompared
	Same
	Changing // it differed at each look, but was written between them
	Differs
)

func (v Verdict) String() string {
	return [...]string{"not cached", "not compared", "same", "not compared", "differs"}[v]
}

// Finding is the verdict on one place. It holds no value.
type Finding struct {
	// Place is "redis", "replica", "this node", or "node" and a peer's address.
	Place   string
	Verdict Verdict
	// Detail, which may be empty, says how it differs or why it was not compared.
	Detail string
	// Age is the least time for which a value that differs has been cached.
	Age time.Duration
}

func (f Finding) String() string {
	text := f.Place + ": " + f.Verdict.String()
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	if f.Verdict == Differs && f.Age >= time.Second {
		text += fmt.Sprintf("; cached for at least %v", f.Age.Truncate(time.Second))
	}
	return text
}

// Verification is one key's comparison with SQL.
type Verification struct {
	Key    local.Key
	Loader string
	// SQL describes what the query gave, as in "a set of 3 elements".
	SQL      string
	Findings []Finding
	// Err is the query's error, and there are then no findings. Its text is not for clients.
	Err error
}

// Verdict is the weightiest of the findings'.
func (v Verification) Verdict() (verdict Verdict) {
	if v.Err != nil {
		return NotCompared
	}
	for _, f := range v.Findings {
		verdict = max(verdict, f.Verdict)
	}
	return verdict
}

// With lists the findings that have one of the verdicts.
func (v Verification) With(verdicts ...Verdict) []Finding {
	return slices.DeleteFunc(slices.Clone(v.Findings), func(f Finding) bool { return !slices.Contains(verdicts, f.Verdict) })
}

// Age is the greatest among the values that differ.
func (v Verification) Age() (age time.Duration) {
	for _, f := range v.With(Differs) {
		age = max(age, f.Age)
	}
	return age
}

// Summary is one line, whose first word is "same" or "differs".
func (v Verification) Summary() string {
	switch unknown := placesOf(v.With(NotCompared, Changing)); {
	case v.Verdict() == Differs:
		return "differs from SQL in: " + placesOf(v.With(Differs))
	case unknown != "":
		return "same as far as compared; not compared: " + unknown
	case v.Verdict() == NotCached:
		return "same as SQL, since nothing is cached"
	}
	return "same as SQL"
}

// String is VERIFY's reply.
func (v Verification) String() string {
	text := v.Summary() + "\nsql: " + v.SQL + "\n"
	for _, f := range v.Findings {
		text += f.String() + "\n"
	}
	return text
}

func placesOf(findings []Finding) string {
	places := make([]string, len(findings))
	for i, f := range findings {
		places[i] = f.Place
	}
	return strings.Join(places, ", ")
}

// Verify compares each node's copy of a loader key, and Redis's value, with SQL. It changes nothing. A difference
// takes seconds, since it is checked again. An error's text is fit for a client, and begins with its code.
func (t *Tiers) Verify(ctx context.Context, key local.Key) (Verification, error) {
	b := t.bindingOf(key)
	switch {
	case b == nil:
		return Verification{}, fmt.Errorf("ERR a plain key has no SQL to be compared with: %s", t.Loaders().WhyPlain(key.DB(), key.Name()))
	case b.computes():
		return Verification{}, fmt.Errorf("ERR a computed key has no SQL to be compared with: it matches the %s", b.Title())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.comparing, cancel)()

	var v Verification
	c := t.newComparison(b, loader.Background, func(ended []Verification) { v = ended[0] })
	c.start(ctx, []local.Key{key})
	switch c.wait(); {
	case v.Err != nil:
		return Verification{}, errors.New(loadError(b, v.Err).String())
	case v.Findings == nil:
		return Verification{}, errors.New("ERR the comparison was stopped before it had a verdict")
	}
	return v, nil
}

// StopComparing ends the audits and every Verify, which could otherwise outlast a shutdown's deadline.
func (t *Tiers) StopComparing() { t.stopComparing() }
