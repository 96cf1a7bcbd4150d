// Package managed_test runs the binary before stand-ins for managed Redis services: real servers,
// with credentials that change, certificates for other names, and a proxy that alters what they say.
package managed_test

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// The tests mostly wait for timers, so more of them run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// config takes the fields of upstream. Nothing ages during a test.
func config(upstream string, args ...any) string {
	return "l1: {max_age: 1h}\nupstream: {timeout: 2s, dead_after: 4s, " + fmt.Sprintf(upstream, args...) + "}\n"
}

// patterns are a loader whose row for name:X is "row X", and a computed pattern.
func patterns(t *testing.T) string {
	t.Helper()
	return fmt.Sprintf(`databases: {shop: {url: %q, timeout: 10s}}
loaders: {name: {key: "name:<x:text>", query: "SELECT 'row ' || :x", format: value, ttl: 1h}}
computed: {page: {key: "page:<x:text>", lease: 1m}}
`, testbed.SQLite(t).URL)
}

type server interface {
	Do(args ...string) resp.Value
}

// expect sends a command whose arguments hold no spaces. Nil is "".
func expect(t *testing.T, s server, command, want string) {
	t.Helper()
	if got := s.Do(strings.Fields(command)...).String(); got != want {
		t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

func await(t *testing.T, s server, command, want string) {
	t.Helper()
	testbed.Eventually(t, command+" answers "+want, func() bool { return s.Do(strings.Fields(command)...).String() == want })
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func get(t *testing.T, n *testbed.Node, login, path string) string {
	t.Helper()
	reply, err := http.Get("http://" + login + n.Admin + path)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body) // a short one fails the caller's test
	return string(body)
}

// expectCheck runs `tiercache check`, and returns what it printed.
func expectCheck(t *testing.T, config string, passes bool, mentions ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.NodeBinary(t), "check", "--config", write(t, filepath.Join(t.TempDir(), "c.yaml"), config))
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if (err == nil) != passes {
		t.Fatalf("check: %v\n%s", err, out)
	}
	for _, text := range mentions {
		if !strings.Contains(string(out), text) {
			t.Fatalf("check does not mention %q:\n%s", text, out)
		}
	}
	return string(out)
}

// rewrite may replace a whole request or reply.
type rewrite func(resp.Value) resp.Value

func unchanged(v resp.Value) resp.Value { return v }

// standIn is a proxy for target, and returns its address.
func standIn(t *testing.T, target string, requests, replies rewrite) string {
	t.Helper()
	listener, err := net.Listen("tcp", testbed.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			running.Go(func() { pump(near, far, requests) })
			running.Go(func() { pump(far, near, replies) })
		}
	})
	return listener.Addr().String()
}

func pump(from, to net.Conn, change rewrite) {
	defer to.Close()
	var (
		input   []byte
		scanner resp.Scanner
	)
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		for input = append(input, buffer[:n]...); len(input) > 0; input = input[n:] {
			if n, _ = scanner.Next(input); n == 0 {
				break
			}
			_, _ = to.Write(change(input[:n])) // the other pump meets the end
		}
	}
}

func words(command resp.Value) (args []string) {
	for _, arg := range command.Elements() {
		args = append(args, arg.String())
	}
	return args
}
