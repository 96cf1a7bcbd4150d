package loader

import (
	"context"
	"time"
)

// An orphan is a statement whose connection was lost while the server may have
// been running it. Postgres ends any statement at its timeout. MySQL's timeout
// leaves out a CALL, and the wait for a lock while it prepares a statement, nor
// does MySQL notice that the client has gone.

// A killer is a conn that can end the session of another.
type killer interface {
	// sessionName tells this conn's session from all others, on any server. It is "" if there is no way to.
	sessionName() string
	// kill ends the named session, and reports whether it is gone.
	kill(ctx context.Context, session string) (gone bool, err error)
}

func sessionOf(c conn) string {
	if k, ok := c.(killer); ok {
		return k.sessionName()
	}
	return ""
}

// awaitOrphan returns once the server no longer runs a statement of session, or the database is closed.
func (d *Database) awaitOrphan(session string) {
	timeout := time.After(d.Conf.Timeout)
	for !d.kill(d.ctx, session) && d.ctx.Err() == nil {
		time.Sleep(min(d.Conf.Timeout, breakerPause) / 2)
	}
	<-timeout // the proxy in between may have asked another server
}

// kill reports whether the session is known to be gone. However many orphans there are, it uses one connection at a time.
func (d *Database) kill(ctx context.Context, session string) (gone bool) {
	if session == "" {
		return true
	}
	select {
	case d.killing <- struct{}{}:
		defer func() { <-d.killing }()
	case <-ctx.Done():
		return false
	}
	c, err := d.pool.connect(ctx, d.Conf.Timeout)
	if err != nil {
		return false
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, max(d.Conf.Timeout, time.Second))
	defer cancel()
	gone, _ = c.(killer).kill(ctx, session) // where KILL is refused, the session still ends in time
	return gone
}
