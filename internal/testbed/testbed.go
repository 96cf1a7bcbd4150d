// Package testbed starts real servers and the built tiercache binary on free
// loopback ports, for tests and benchmarks.
//
// Start with [StartRedis], [Postgres], [MariaDB], [SQLite] and [StartNode].
// Whatever a function starts is stopped by the caller's Cleanup, and at the
// latest when the calling process ends, however it ends. A server that is not
// installed fails the caller; `make test` installs them. [Proxy] forces an
// order of events on the wire.
package testbed

import (
	"os"
	"os/exec"
	"time"
)

// TB is the part of testing.TB that the test bed needs. Fatalf must not return.
// If the value also has Failed() bool, a failure shows the servers' logs.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Patience bounds every wait. It is long because only a failure reaches it.
const Patience = 30 * time.Second

// Eventually polls until done reports true, and fails the caller after [Patience].
func Eventually(t TB, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("waited %v for: %s", Patience, what)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Option adjusts a server or a node.
type Option func(*options)

type options struct {
	args     []string
	env      []string
	cpus     string
	binary   string
	password string
	certs    *Certs
}

func collect(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// Args adds command-line arguments, after the test bed's own.
func Args(args ...string) Option { return func(o *options) { o.args = append(o.args, args...) } }

// Env adds NAME=value pairs to the environment.
func Env(pairs ...string) Option { return func(o *options) { o.env = append(o.env, pairs...) } }

// Pin keeps the process on a list of CPUs such as "0" or "0,1". It needs taskset.
func Pin(cpus string) Option { return func(o *options) { o.cpus = cpus } }

// Binary runs this program in place of the usual Redis or tiercache.
func Binary(path string) Option { return func(o *options) { o.binary = path } }

// Password makes a Redis require password. For a node, it tells the test bed's
// clients what the node's own configuration requires.
func Password(password string) Option { return func(o *options) { o.password = password } }

// TLS makes a Redis speak only TLS. For a node, it tells the test bed's clients
// that the node's own configuration does.
func TLS(certs *Certs) Option { return func(o *options) { o.certs = certs } }

func check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testbed: %v", err)
	}
}

// program finds name on PATH or in dirs. Debian keeps servers off an ordinary user's PATH.
func program(t TB, name string, dirs ...string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, dir := range append(dirs, "/usr/sbin") {
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return path
		}
	}
	t.Fatalf("testbed: %s is not installed; `make test` installs it, or says how to", name)
	return ""
}

func run(t TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("testbed: %s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func writeFile(t TB, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

// forever lends a TB to something that lasts as long as the process.
type forever struct{ TB }

func (forever) Cleanup(func()) {}
