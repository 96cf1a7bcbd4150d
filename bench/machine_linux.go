package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func allowedCPUs() (allowed cpus) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	for cpu := 0; len(allowed) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	return allowed
}

func pinSelf(c cpus) error {
	var set unix.CPUSet
	for _, cpu := range c {
		set.Set(cpu)
	}
	for range 2 { // a thread may start during the first pass
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}

// cpuTime is the time that a process has spent on a core, or 0 if it is gone.
func cpuTime(pid int) time.Duration {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var spent unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent) != nil {
		return 0
	}
	return time.Duration(spent.Nano())
}

// withChildren adds the processes that servers among pids have forked, as Postgres does for each connection.
func withChildren(pids []int) []int {
	family := slices.Clone(pids)
	files, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is well-formed
	for _, file := range files {
		if parent, _ := strconv.Atoi(procField(file, "PPid")); parent != os.Getpid() && slices.Contains(pids, parent) {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			family = append(family, child)
		}
	}
	return family
}

func residentBytes(pid int) int { return kilobytes(fmt.Sprintf("/proc/%d/status", pid), "VmRSS") << 10 }

func describeMachine() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // fails only on a bad pointer
	return fmt.Sprintf("%s, %d GB, Linux %s", procField("/proc/cpuinfo", "model name"),
		kilobytes("/proc/meminfo", "MemTotal")>>20, unix.ByteSliceToString(system.Release[:]))
}

func kilobytes(file, name string) int {
	n, _ := strconv.Atoi(strings.TrimSuffix(procField(file, name), " kB"))
	return n
}

func procField(file, name string) string {
	text, _ := os.ReadFile(file) // a process may end at any time
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
