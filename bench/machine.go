package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"tiercache/internal/testbed"
)

// cpus is a set of cores. The empty set pins nothing.
type cpus []int

func (c cpus) String() string {
	names := make([]string, len(c))
	for i, cpu := range c {
		names[i] = strconv.Itoa(cpu)
	}
	return strings.Join(names, ",")
}

func (c cpus) pin() testbed.Option { return testbed.Pin(c.String()) }

// cores says what runs where, in the rows that pin their processes.
type cores struct {
	all, server, generator cpus
	// backend is for the Redis behind a node or a proxy. On two cores it is the generator's.
	backend cpus
}

func divide(all cpus) cores {
	if len(all) < 2 {
		return cores{}
	}
	last := len(all) - 1
	return cores{all: all, server: all[:1], backend: all[1:2], generator: all[last:]}
}

// moveTo keeps this process on some cores until the scope ends.
func (s *scope) moveTo(c cpus) {
	if len(c) == 0 {
		return
	}
	s.check(pinSelf(c))
	procs := runtime.GOMAXPROCS(len(c))
	s.Cleanup(func() {
		runtime.GOMAXPROCS(procs)
		s.check(pinSelf(s.cores.all))
	})
}

func printHeader(s *scope) {
	fmt.Printf("- Machine: %s, %d cores, %s/%s\n", describeMachine(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	node, err := exec.Command(testbed.NodeBinary(s), "version").Output()
	s.check(err)
	fmt.Printf("- Programs: %s; %s; %s", strings.TrimSpace(string(node)), runtime.Version(), s.versioned("Redis", s.redis))
	if s.valkey != "" {
		fmt.Printf("; %s", s.versioned("Valkey", s.valkey))
	}
	fmt.Println()
	if s.maxKeys > 0 {
		fmt.Printf("- A trial: at most %d keys, whatever is said below\n", s.maxKeys)
	}
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

// versioned is name, followed by the version that program prints.
func (s *scope) versioned(name, program string) string {
	out, err := exec.Command(program, "--version").CombinedOutput()
	if err != nil {
		s.Fatalf("%s --version: %w", program, err)
	}
	return name + " " + versionNumber.FindString(string(out))
}
