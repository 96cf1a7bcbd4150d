package loader

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"tiercache/conf"
	"tiercache/loader/connect"
)

// hostNotes tells what a connection to one of a URL's several hosts does not show, and a failover would.
func (s *Set) hostNotes(ctx context.Context, d *Database) string {
	if d.Conf.Engine != conf.Postgres {
		return ""
	}
	var notes []string
	systems := map[string]bool{}
	connect.Postgres{Connector: d.logins.loads}.EachOfSeveral(ctx, d.pool.connectLimit(), func(ctx context.Context, host string, conn *pgconn.PgConn, err error) {
		if err != nil {
			notes = append(notes, fmt.Sprintf("the host %s gives no connection: %v", host, err))
		} else if result := conn.ExecParams(ctx, postgresSystem, nil, nil, nil, nil).Read(); len(result.Rows) > 0 {
			systems[string(result.Rows[0][0])] = true
		}
	})
	if len(systems) > 1 {
		notes = append(notes, "the hosts are not one primary and its standbys, so a key's value may depend on which is asked, and watch follows only one")
	}
	if d.logins.loads.Session().MayLag && slices.ContainsFunc(s.patterns, func(l *Loader) bool {
		return l.Database == d && len(l.Conf.Watch) > 0 && l.Conf.Settle == 0
	}) {
		notes = append(notes, "loads may reach a standby, so give each watched loader a settle longer than its lag, or add target_session_attrs=primary")
	}
	return strings.Join(notes, "\nnote: ")
}
