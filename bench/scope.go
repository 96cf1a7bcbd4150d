package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"tiercache/internal/testbed"
)

// bench is what every row and drill of one run shares.
type bench struct {
	settings
	cores     cores
	root      *scope
	databases map[engine]*shop
}

func newBench(set settings) *bench {
	return &bench{settings: set, cores: divide(allowedCPUs()), databases: map[engine]*shop{}}
}

// A scope is to a row what testing.T is to a test: it owns the servers started
// in it, and a failure ends it alone.
type scope struct {
	*bench
	cleanups []func()
	err      error
}

var _ testbed.TB = (*scope)(nil)

type scopeFailure struct{ error }

// within runs work in a new scope, cleans up, and returns its failure.
func (b *bench) within(work func(*scope)) error {
	s := &scope{bench: b}
	if b.root == nil {
		b.root = s
	}
	s.catch(func() { work(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.catch(cleanup)
	}
	return s.err
}

func (s *scope) catch(work func()) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case scopeFailure:
			s.err = errors.Join(s.err, failure.error)
		default:
			panic(failure)
		}
	}()
	work()
}

func (s *scope) Helper()          {}
func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) Fatalf(format string, args ...any) {
	panic(scopeFailure{fmt.Errorf(format, args...)})
}

func (s *scope) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "tiercache-bench-")
	s.check(err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scope) check(err error) {
	if err != nil {
		s.Fatalf("%w", err)
	}
}
