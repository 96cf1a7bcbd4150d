package upstream

import (
	"context"
	"errors"
	"slices"

	"tiercache/internal/resp"
)

// Purge deletes the keys of one database that match glob and that covers
// reports. Their fences go first, so no load that is under way can put one back.
func (r *Redis) Purge(ctx context.Context, db int, glob string, covers func(name string) bool) error {
	return r.scan(ctx, db, glob, func(link *Link, names []string) error {
		return link.Unlink(slices.DeleteFunc(names, func(name string) bool { return !covers(r.keyOf(name)) }))
	})
}

// List gives each the keys of one database that match glob, and any that are being loaded. It may repeat one.
func (r *Redis) List(ctx context.Context, db int, glob string, each func(name string)) error {
	return r.scan(ctx, db, glob, func(_ *Link, names []string) error {
		for _, name := range names {
			each(r.keyOf(name))
		}
		return nil
	})
}

// scan goes through each master's fences, and then through its keys that match glob.
func (r *Redis) scan(ctx context.Context, db int, glob string, page func(*Link, []string) error) error {
	routes := r.routes.Load()
	masters := routes.masters
	if r.Clustered() {
		// A key may migrate from a master that is yet to be scanned to one that has been. It
		// cannot slip through two rounds, since its slot must change owner before it moves again.
		round := slices.Concat(masters, slices.DeleteFunc(slices.Clone(routes.spares), (*Master).down))
		masters = slices.Concat(round, round)
	}
	for _, m := range masters {
		link := m.Link(db)
		if link.Down() {
			return errMasterDown
		}
		for _, glob := range []string{ourPrefix + fenceWord + "[:{]*", glob} {
			if err := link.scan(ctx, glob, page); err != nil {
				return err
			}
		}
	}
	if r.Generation() != routes.generation {
		return errKeysMoved
	}
	return nil
}

func (l *Link) scan(ctx context.Context, glob string, each func(*Link, []string) error) error {
	for cursor := "0"; ctx.Err() == nil; {
		reply, err := Do(l, "SCAN", cursor, "MATCH", glob, "COUNT", "1000")
		page := reply.Elements()
		if err != nil || len(page) != 2 {
			return errors.Join(errors.New("SCAN failed"), err)
		}
		var names []string
		for _, name := range page[1].Elements() {
			names = append(names, name.String())
		}
		if err := each(l, names); err != nil {
			return err
		}
		if cursor = page[0].String(); cursor == "0" {
			return nil
		}
	}
	return ctx.Err()
}

// Erase deletes keys, their fences first, and waits until Redis has.
func (l *Link) Erase(names []string) error {
	var fences []string
	for _, name := range names {
		fences = l.master.redis.AppendFences(fences, name)
	}
	if err := l.Unlink(fences); err != nil {
		return err
	}
	if err := l.Unlink(names); err != nil {
		return err
	}
	for _, name := range names {
		l.master.redis.Mark(name)
	}
	return nil
}

// Unlink deletes keys of any slots, and waits until Redis has.
func (l *Link) Unlink(names []string) error {
	if len(names) == 0 {
		return nil
	}
	var calls []*awaited
	for _, group := range Group(l.master.redis, names, func(name string) string { return name }) {
		wire := resp.AppendCommand(nil, append([]string{"UNLINK"}, group...)...)
		calls = append(calls, begin(l.Writes(), Call{Wire: wire, Count: 1}, keepWaiting))
	}
	for _, call := range calls {
		if _, err := call.result(); err != nil {
			return err
		}
	}
	return nil
}
