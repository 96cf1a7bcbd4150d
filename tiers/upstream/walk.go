package upstream

import (
	"context"
	"errors"
)

// Walk gives page the keys of one database that match glob, after each SCAN, so that the caller
// sets the pace. A page may be empty, and may repeat a key. Unlike List it passes over loads that are under way.
func (r *Redis) Walk(ctx context.Context, db int, glob string, page func(names []string) error) error {
	routes := r.routes.Load()
	for _, m := range routes.masters {
		link := m.Link(db)
		if link.Down() {
			return errMasterDown
		}
		if err := link.scan(ctx, glob, func(_ *Link, names []string) error { return page(names) }); err != nil {
			return err
		}
	}
	if r.Generation() != routes.generation {
		return errKeysMoved
	}
	return nil
}

var (
	errMasterDown = errors.New("it is down")
	errKeysMoved  = errors.New("keys moved between masters during the scan")
)
