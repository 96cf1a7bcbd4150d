package loader

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

func postgresDialer(rawURL string) (dialer, error) {
	// The parsers' own messages quote the URL, and so its password.
	if _, err := url.Parse(rawURL); err != nil {
		return nil, errors.New("want a URL such as postgres://user:password@host:5432/db")
	}
	config, err := pgconn.ParseConfig(rawURL)
	if err != nil {
		if reason := errors.Unwrap(err); reason != nil {
			return nil, fmt.Errorf("cannot use the Postgres URL: %w", reason)
		}
		return nil, errors.New("the Postgres URL has a bad option")
	}
	// PgBouncer keeps these apart for each client.
	for name, value := range map[string]string{
		"timezone": "UTC", "datestyle": "ISO", "client_encoding": "UTF8", "standard_conforming_strings": "on",
	} {
		for given := range config.RuntimeParams {
			if strings.EqualFold(given, name) {
				delete(config.RuntimeParams, given)
			}
		}
		config.RuntimeParams[name] = value
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "tiercache"
	}
	config.MaxProtocolMessageBodyLen = 3 * maxResult // bytea doubles on the wire
	types := new(pgTypes)
	return func(ctx context.Context, timeout time.Duration) (conn, error) {
		pg, err := pgconn.ConnectConfig(ctx, config)
		if err != nil {
			return nil, err
		}
		return &pgConn{pg: pg, types: types, timeout: timeout, lastUse: time.Now(), opening: []string{
			"BEGIN READ ONLY",
			fmt.Sprintf("SET LOCAL statement_timeout = %d", wholeMilliseconds(timeout)),
			"SET LOCAL bytea_output = hex",
			"SET LOCAL extra_float_digits = 1",
		}}, nil
	}, nil
}

// wholeMilliseconds rounds up, since 0 would turn a timeout off.
func wholeMilliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
