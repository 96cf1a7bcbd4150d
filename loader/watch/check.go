package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"tiercache/internal/check"
	"tiercache/loader"
)

// Check reports what each watched database lacks, and then opens its stream and
// closes it again. It changes no data and no schema.
func Check(ctx context.Context, set *loader.Set, report func(check.Result)) {
	all := plans(set, nil)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		prefixed := func(r check.Result) {
			r.What = fmt.Sprintf("watch %s: %s", name, r.What)
			report(r)
		}
		if err := checkStream(ctx, all[name], prefixed); err != nil {
			f := asFault(causeRefused, err)
			prefixed(check.Result{What: "open the change stream", Err: f, Remedy: f.remedy})
		}
	}
}

func checkStream(ctx context.Context, p *plan, report func(check.Result)) error {
	src := newSource(p)
	defer src.close()
	found, err := query(ctx, (&inspector{source: src, plan: p}).inspect)
	if err != nil {
		return err
	}
	for _, f := range found.findings {
		report(f.Result)
	}
	if found.failure(stops) == nil {
		ctx, cancel := context.WithTimeout(ctx, 2*silenceLimit)
		defer cancel()
		if _, _, err := src.open(ctx, nil, false); err != nil {
			return err
		}
		report(check.Result{What: "open the change stream"})
	}
	return nil
}
