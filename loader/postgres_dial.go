package loader

import (
	"context"
	"fmt"
	"strings"
	"time"

	"tiercache/loader/connect"
)

func postgresDialer(login *connect.Connector) dialer {
	postgres := connect.Postgres{
		Connector: login,
		// PgBouncer keeps these apart for each client.
		Settings:   map[string]string{"timezone": "UTC", "datestyle": "ISO", "client_encoding": "UTF8", "standard_conforming_strings": "on"},
		MaxMessage: 3 * maxResult, // bytea doubles on the wire
	}
	types := new(pgTypes)
	return func(ctx context.Context, timeout time.Duration) (conn, error) {
		pg, err := postgres.Connect(ctx)
		if err != nil {
			return nil, err
		}
		opening := []string{
			"BEGIN READ ONLY",
			fmt.Sprintf("SET LOCAL statement_timeout = %d", wholeMilliseconds(timeout)),
			"SET LOCAL bytea_output = hex",
			"SET LOCAL extra_float_digits = 1",
		}
		if s := login.Session(); s.LocalSearchPath {
			opening = append(opening, "SELECT pg_catalog.set_config('search_path', '"+strings.ReplaceAll(s.SearchPath, "'", "''")+"', true)")
		}
		return &pgConn{pg: pg, types: types, timeout: timeout, lastUse: time.Now(), opening: opening}, nil
	}
}

// wholeMilliseconds rounds up, since 0 would turn a timeout off.
func wholeMilliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
