package testbed

import (
	"context"
	"database/sql"
)

// PausePoint is an empty string for the select list of a Postgres query. The
// query stops there, having read its row, while [Database.Pause] holds that row's id and price.
const PausePoint = "pg_advisory_xact_lock_shared(id, price)::text"

// Pause holds queries at their [PausePoint].
type Pause struct {
	d         *Database
	conn      *sql.Conn
	id, price int
}

// Pause stops each query that reads this id and price, until [Pause.Resume].
func (d *Database) Pause(id, price int) *Pause {
	d.t.Helper()
	conn, err := d.DB.Conn(context.Background())
	check(d.t, err)
	d.t.Cleanup(func() {
		_, _ = conn.ExecContext(context.Background(), "SELECT pg_advisory_unlock_all()") // the server may be gone
		conn.Close()
	})
	p := &Pause{d, conn, id, price}
	p.call("pg_advisory_lock")
	return p
}

func (p *Pause) call(function string) {
	p.d.t.Helper()
	_, err := p.conn.ExecContext(context.Background(), "SELECT "+function+"($1::int, $2::int)", p.id, p.price)
	check(p.d.t, err)
}

// Wait returns once at least so many queries are stopped.
func (p *Pause) Wait(queries int) {
	p.d.t.Helper()
	Eventually(p.d.t, "queries reach their pause", func() bool {
		return queries <= p.d.Int(`SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
			WHERE locktype = 'advisory' AND NOT granted AND datname = current_database() AND classid::int = $1 AND objid::int = $2`, p.id, p.price)
	})
}

// Resume lets the queries go on.
func (p *Pause) Resume() {
	p.d.t.Helper()
	p.call("pg_advisory_unlock")
}
