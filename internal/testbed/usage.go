package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
)

// Resident is the bytes of the process that are in memory now.
func (p *Process) Resident() int {
	p.t.Helper()
	kilobytes, err := strconv.Atoi(strings.TrimSpace(run(p.t, exec.Command(program(p.t, "ps"), "-o", "rss=", "-p", strconv.Itoa(p.PID())))))
	check(p.t, err)
	return kilobytes << 10
}

// PeakResident is the most bytes that the process has had in memory. Only Linux keeps it; elsewhere it is Resident.
func (p *Process) PeakResident() int {
	p.t.Helper()
	if runtime.GOOS != "linux" {
		return p.Resident()
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	check(p.t, err)
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes int
	_, err = fmt.Sscan(field, &kilobytes)
	check(p.t, err)
	return kilobytes << 10
}

// Descriptors is how many files and sockets the process has open.
func (p *Process) Descriptors() int {
	p.t.Helper()
	if runtime.GOOS != "linux" {
		return strings.Count(run(p.t, exec.Command(program(p.t, "lsof"), "-n", "-P", "-p", strconv.Itoa(p.PID()))), "\n")
	}
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	check(p.t, err)
	return len(open)
}
