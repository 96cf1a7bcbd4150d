package connect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

// watched follows the fields of a database, and has a loader watch it.
const watched = "}\nloaders: {l: {key: l, query: SELECT 1, watch: [{table: t}]}"

func tryNew(purpose Purpose, url string, fields ...string) (*Connector, error) {
	text := fmt.Sprintf("databases:\n  db: {url: %q, %s}", url, strings.Join(fields, ", "))
	cfg, err := conf.Parse("test.yaml", []byte(text), conf.Overrides{})
	if err != nil {
		return nil, err
	}
	return New(cfg, "db", purpose)
}

func connector(t *testing.T, purpose Purpose, url string, fields ...string) *Connector {
	t.Helper()
	c, err := tryNew(purpose, url, fields...)
	if err != nil {
		t.Fatalf("%s: %v", url, err)
	}
	return c
}

// ask runs a query on a new connection. A failure gives its cause, or "down".
func ask(ctx context.Context, c *Connector, query string) (answer string, err error) {
	var db *sql.DB
	if c.login.Load().postgres != nil {
		db = Postgres{Connector: c}.DB()
	} else {
		db = MySQL{Connector: c}.DB()
	}
	defer db.Close()
	if err = db.QueryRowContext(ctx, query).Scan(&answer); err != nil {
		answer = outcome(err)
	}
	return answer, err
}

func outcome(err error) string {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return string(fault.Cause)
	} else if err != nil {
		return "down"
	}
	return ""
}

func want[T ~string](t *testing.T, c *Connector, query string, want T) {
	t.Helper()
	if got, err := ask(t.Context(), c, query); got != string(want) {
		t.Errorf("%s: got %q, want %q (%v)", c.Place(), got, want, err)
	}
}

func onBothEngines(t *testing.T, test func(*testing.T, *testbed.Database)) {
	t.Parallel()
	for name, create := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

// secretFile returns a path, and the function that replaces its content.
func secretFile(t *testing.T, content string) (path string, write func(string)) {
	path = filepath.Join(t.TempDir(), "secret")
	write = func(content string) {
		if err := os.WriteFile(path, []byte(content+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(content)
	return path, write
}
