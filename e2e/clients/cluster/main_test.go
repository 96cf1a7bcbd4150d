//go:build clients

package cluster_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

var causes struct {
	sync.Mutex
	lines []string
}

// TestMain ends the output with a line for each failure, since CI shows only the end and the servers' logs are long.
func TestMain(m *testing.M) {
	m.Run()
	for _, line := range causes.lines {
		fmt.Println("CAUSE:", line)
	}
}

// noting is a test that keeps the first line of each of its failures, and of the test bed's.
type noting struct{ *testing.T }

func (t noting) Errorf(format string, args ...any) {
	t.Helper()
	text := fmt.Sprintf(format, args...)
	t.Error(text)
	line, _, _ := strings.Cut(text, "\n")
	causes.Lock()
	defer causes.Unlock()
	causes.lines = append(causes.lines, fmt.Sprintf("%s: %.400s", t.Name(), line))
}

func (t noting) Fatalf(format string, args ...any) {
	t.Helper()
	t.Errorf(format, args...)
	t.FailNow()
}
