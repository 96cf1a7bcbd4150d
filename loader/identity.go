package loader

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"tiercache/conf"
)

// ErrAnonymous is a server that answers, but refuses every query for its identity.
var ErrAnonymous = errors.New("the server does not say which database it is")

// Identify returns a digest that is equal on two nodes if they read the same
// tables. It asks the database, since a URL proves nothing: localhost is another
// server in each deployment, and a pooler or a replica has an address of its own.
// It runs outside the budget, on a connection of its own.
func (d *Database) Identify(ctx context.Context) (string, error) {
	evidence, err := d.evidence(ctx)
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%s %q", d.Conf.Engine, evidence))
	return hex.EncodeToString(digest[:12]), nil
}

func (d *Database) evidence(ctx context.Context) ([]string, error) {
	if d.Conf.Engine == conf.SQLite {
		return fileEvidence(strings.TrimPrefix(string(d.Conf.URL), "sqlite:"))
	}
	c, err := d.pool.connect(ctx, d.Conf.Timeout)
	if err != nil {
		return nil, err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, 2*d.Conf.Timeout)
	defer cancel()
	if d.Conf.Engine == conf.Postgres {
		return firstAnswer(ctx, c, postgresSystem, postgresServer)
	}
	evidence, err := firstAnswer(ctx, c, mysqlServer, mariaServer)
	if err == nil {
		evidence[0] = firstSource(evidence[0])
	}
	return evidence, err
}

// The user counts only where row-level security makes the rows depend on it: rotating a password often changes the user.
const postgresTables = `pg_catalog.current_database()::text, pg_catalog.current_schemas(false)::text,
	CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_class WHERE relrowsecurity AND pg_catalog.row_security_active(oid))
		THEN current_user::text ELSE '' END`

const (
	// A standby has its primary's system identifier.
	postgresSystem = "SELECT system_identifier::text, " + postgresTables + " FROM pg_catalog.pg_control_system()"
	// For a user who may not read that.
	postgresServer = "SELECT pg_catalog.pg_postmaster_start_time()::text, " + postgresTables

	// With GTIDs, a replica has executed the transactions of the same servers as its source.
	mysqlServer = "SELECT IF(@@global.gtid_executed = '', @@server_uuid, @@global.gtid_executed), DATABASE()"
	// MariaDB has no identifier that a replica shares. A UUID ends with the machine's hardware address.
	mariaServer = "SELECT RIGHT(UUID(), 12), @@hostname, @@port, DATABASE()"
)

// firstSource is the least of the servers in a set of GTIDs, such as "b:1-7,a:1-5".
func firstSource(gtids string) string {
	servers := strings.Split(gtids, ",")
	for i, set := range servers {
		servers[i], _, _ = strings.Cut(strings.TrimSpace(set), ":")
	}
	return slices.Min(servers)
}

// firstAnswer is the row of the first query that the server does not refuse.
func firstAnswer(ctx context.Context, c conn, queries ...string) (row []string, err error) {
	for _, sql := range queries {
		var result textRow
		calls := []call{{out: &result, err: errNotRun}}
		if lost := c.run(ctx, &statement{sql: sql, keysOnly: true}, calls); lost != nil {
			return nil, lost
		}
		if err = calls[0].err; len(result) > 0 || err != nil && !errors.Is(err, errFailed) {
			return result, err
		}
	}
	return nil, errors.Join(ErrAnonymous, err)
}

// textRow is the sink for a query of one row.
type textRow []string

func (*textRow) columns([]string) error { return nil }

func (r *textRow) row(cells []cell) error {
	for _, c := range cells {
		*r = append(*r, string(c.text))
	}
	return nil
}

// fileEvidence tells a file from a copy of it, and from the same path on another machine.
func fileEvidence(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	file := info.Sys().(*syscall.Stat_t)
	return []string{host, path, fmt.Sprint(file.Dev, file.Ino)}, err
}
