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
			return errors.New("it is down")
		}
		err := r.deleteMatching(ctx, link, ourPrefix+fenceWord+":*", func(fence string) bool { return covers(r.fenced(fence)) })
		if err == nil {
			err = r.deleteMatching(ctx, link, glob, covers)
		}
		if err != nil {
			return err
		}
	}
	if r.Generation() != routes.generation {
		return errors.New("keys moved between masters during the scan")
	}
	return nil
}

func (r *Redis) deleteMatching(ctx context.Context, link *Link, glob string, covers func(string) bool) error {
	for cursor := "0"; ctx.Err() == nil; {
		reply, err := Do(link, "SCAN", cursor, "MATCH", glob, "COUNT", "1000")
		page := reply.Elements()
		if err != nil || len(page) != 2 {
			return errors.Join(errors.New("SCAN failed"), err)
		}
		var names []string
		for _, name := range page[1].Elements() {
			names = append(names, name.String())
		}
		if err := r.unlink(link, slices.DeleteFunc(names, func(name string) bool { return !covers(name) })); err != nil {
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
	r, fences := l.master.redis, make([]string, len(names))
	for i, name := range names {
		fences[i] = r.FenceOf(name)
	}
	if err := r.unlink(l, fences); err != nil {
		return err
	}
	return r.unlink(l, names)
}

func (r *Redis) unlink(link *Link, names []string) error {
	if len(names) == 0 {
		return nil
	}
	var calls []*awaited
	for _, group := range Group(r, names, func(name string) string { return name }) {
		wire := resp.AppendCommand(nil, append([]string{"UNLINK"}, group...)...)
		calls = append(calls, begin(link.Writes(), Call{Wire: wire, Count: 1}, keepWaiting))
	}
	for _, call := range calls {
		if _, err := call.result(); err != nil {
			return err
		}
	}
	return nil
}
