//go:build !linux

package main

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Only Linux has pinning, CPU times and the cheap generator. Elsewhere the
// table runs unpinned, and leaves its CPU columns empty.

func allowedCPUs() cpus             { return nil }
func pinSelf(cpus) error            { return errors.ErrUnsupported }
func cpuTime(int) time.Duration     { return 0 }
func withChildren(pids []int) []int { return pids }
func describeMachine() string       { return "not Linux" }

func residentBytes(pid int) int {
	out, _ := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output() // nothing, if it is gone
	kilobytes, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	return kilobytes << 10
}

func (g generator) connect(s *scope) player { return g.connectPortably(s) }
