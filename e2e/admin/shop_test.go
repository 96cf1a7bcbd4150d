// Package admin tests what an operator meets: the command line, logs, signals, metrics and the dashboard.
package admin

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// The tests mostly wait for the node's samples, a second apart.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // a default; the command line is parsed later
	m.Run()
}

const products = 300

const productLoader = `
  product:
    key: product:<id:int>
    query: SELECT name FROM products WHERE id = :id
    format: value
    ttl: 1h
`

// stock makes the table products, where row N has the name "name-N".
func stock(db *testbed.Database) *testbed.Database {
	rows := make([]string, products)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 'name-%[1]d')", i+1)
	}
	db.Exec("CREATE TABLE products (id int PRIMARY KEY, name text); INSERT INTO products VALUES " + strings.Join(rows, ", "))
	return db
}

// shopConfig ends inside the loader product. Its timeouts are long, for a busy machine.
func shopConfig(redis *testbed.Redis, db *testbed.Database) string {
	return fmt.Sprintf("upstream: {url: %q, timeout: 5s, dead_after: 20s}\ndatabases:\n  shop: {url: %q, timeout: 10s}\nloaders:%s", redis.URL(), db.URL, productLoader)
}

func get(t *testing.T, addr, path string) (code int, body string) {
	t.Helper()
	reply, err := http.Get("http://" + addr + path)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

func waitReady(t *testing.T, node *testbed.Node) {
	t.Helper()
	testbed.Eventually(t, "readiness", func() bool { code, _ := get(t, node.Admin, "/readyz"); return code == http.StatusOK })
}

// waitDiagnosis calls traffic, if given, until the dashboard's sentence holds want.
func waitDiagnosis(t *testing.T, addr, want string, traffic func()) {
	t.Helper()
	var status struct{ Diagnosis string }
	defer func() { t.Log(status.Diagnosis) }()
	testbed.Eventually(t, "the sentence "+want, func() bool {
		if traffic != nil {
			traffic()
		}
		_, body := get(t, addr, "/api/status")
		return json.Unmarshal([]byte(body), &status) == nil && strings.Contains(status.Diagnosis, want)
	})
}

// run returns what a program printed, and its exit code.
func run(t *testing.T, stdin string, argv ...string) (output string, code int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	text, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

func tiercache(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	return run(t, "", append([]string{testbed.NodeBinary(t)}, args...)...)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), "node.yaml"), text)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if strings.Contains(text, word) {
			t.Errorf("%q is in:\n%s", word, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// mget reads the products with ids from first, in one command.
func mget(conn *testbed.Conn, first, count int) {
	args := []string{"MGET"}
	for id := first; id < first+count; id++ {
		args = append(args, fmt.Sprint("product:", id))
	}
	conn.Do(args...)
}
