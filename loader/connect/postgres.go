package connect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// Postgres opens connections of one kind.
type Postgres struct {
	*Connector
	// Settings replace the URL's settings of the same names.
	Settings map[string]string
	// MaxMessage, unless 0, bounds the size of a row.
	MaxMessage int
	// Pin, unless nil, keeps all the connections that share it on one host.
	Pin *Pin
}

// A Pin remembers the host of its first connection.
type Pin struct{ host atomic.Pointer[int] }

// With returns p with more settings.
func (p Postgres) With(settings map[string]string) Postgres {
	all := maps.Collect(maps.All(p.Settings))
	maps.Copy(all, settings)
	p.Settings = all
	return p
}

// Connect opens a connection. Its error holds a [*Fault] if the configuration is to blame.
func (p Postgres) Connect(ctx context.Context) (*pgconn.PgConn, error) {
	return openPostgres(ctx, p, ClosePostgres, func(ctx context.Context, config *pgx.ConnConfig) (*pgconn.PgConn, error) {
		return pgconn.ConnectConfig(ctx, &config.Config)
	})
}

// EachOfSeveral connects to every host in turn, of whatever kind, if the URL has more than one. Each visit has limit.
func (p Postgres) EachOfSeveral(ctx context.Context, limit time.Duration, visit func(ctx context.Context, host string, conn *pgconn.PgConn, err error)) {
	hosts := p.login.Load().postgres.hosts
	if len(hosts) == 1 {
		return
	}
	for _, h := range hosts {
		config := h.config.Config.Copy()
		config.ValidateConnect = nil
		_, addr := pgconn.NetworkAddress(config.Host, config.Port)
		ctx, cancel := context.WithTimeout(ctx, limit)
		conn, err := pgconn.ConnectConfig(ctx, config)
		if visit(ctx, addr, conn, err); err == nil {
			ClosePostgres(conn)
		}
		cancel()
	}
}

// ClosePostgres does not wait for a server that is silent.
func ClosePostgres(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever the server does
}

// DB returns a pool of such connections.
func (p Postgres) DB() *sql.DB {
	db := sql.OpenDB(sqlConnector{stdlib.GetDefaultDriver(), func(ctx context.Context) (driver.Conn, error) {
		return openPostgres(ctx, p, func(conn driver.Conn) { _ = conn.Close() }, func(ctx context.Context, config *pgx.ConnConfig) (driver.Conn, error) {
			return stdlib.GetConnector(*config).Connect(ctx)
		})
	}})
	db.SetConnMaxLifetime(p.Session().MaxAge)
	return db
}

func openPostgres[T any](ctx context.Context, p Postgres, discard func(T), open func(context.Context, *pgx.ConnConfig) (T, error)) (T, error) {
	return logIn(p.Connector, func(l *login) (none T, _ error) {
		order := l.postgres.order()
		if p.Pin != nil {
			if pinned := p.Pin.host.Load(); pinned != nil && slices.Contains(order, *pinned) {
				order = []int{*pinned}
			}
		}
		a := firstHost(ctx, l.postgres, order, func(ctx context.Context, host int) attempt[T] {
			a := attempt[T]{host: host}
			config := p.configFor(l.postgres, host, &a.lastResort)
			if a.conn, a.err = open(ctx, config); a.err != nil {
				a.err = l.postgresFault(a.err, &config.Config, p.purpose)
			}
			return a
		}, discard, func() bool {
			next, _ := p.renew(l) // logIn reports a failure
			return next.secrets != l.secrets
		})
		if a.err != nil {
			return none, l.hostsFault(a.err)
		}
		if p.Pin != nil && !p.Pin.host.CompareAndSwap(nil, &a.host) && *p.Pin.host.Load() != a.host {
			discard(a.conn)
			return none, errors.New("a connection beside this one has reached another host")
		}
		return a.conn, nil
	})
}

func (p Postgres) configFor(l *postgresLogin, host int, lastResort *bool) *pgx.ConnConfig {
	config := l.hosts[host].config.Copy()
	maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return p.Settings[strings.ToLower(name)] != "" })
	maps.Copy(config.RuntimeParams, p.Settings)
	config.MaxProtocolMessageBodyLen = p.MaxMessage
	if l.suits != nil {
		config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			err := l.suits(ctx, conn)
			if *lastResort = l.orAny && WrongKind(err) || has[*pgconn.NotPreferredError](err); *lastResort {
				return nil
			}
			return err
		}
	}
	return config
}

// sqlConnector lets database/sql connect through a function.
type sqlConnector struct {
	driver  driver.Driver
	connect func(context.Context) (driver.Conn, error)
}

func (c sqlConnector) Driver() driver.Driver                            { return c.driver }
func (c sqlConnector) Connect(ctx context.Context) (driver.Conn, error) { return c.connect(ctx) }
