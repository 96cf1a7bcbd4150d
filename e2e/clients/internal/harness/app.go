//go:build clients

package harness

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"tiercache/internal/testbed"
)

// An App is a process that reads a request a line, "OPERATION KEY ID". It prints "ok ID VALUE" or "failed ID ERROR" for
// each, in any order, and exits when its input ends.
type App struct {
	// Exited is closed after its last reply.
	Exited chan struct{}

	input  io.Writer
	mu     sync.Mutex
	output []string // lines that were no reply
}

// A Reply is an app's answer to one request.
type Reply struct {
	ID    int
	OK    bool
	Value string // or the error
}

const longestLine = 1 << 20

var replyLine = regexp.MustCompile(`^(ok|failed) (\d+) ?(.*)`)

// Start runs an app until the test ends, and passes its replies to answered.
func Start(t testbed.TB, command, env []string, answered func(Reply)) *App {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), env...)
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatalf("%v", err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatalf("%v", err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v: `make test-clients` installs the apps", err)
	}
	a := &App{Exited: make(chan struct{}), input: input}
	go func() {
		defer close(a.Exited)
		a.listen(output, answered)
		_ = cmd.Wait() // the outcome is in ProcessState
		a.log(cmd.ProcessState.String())
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have died
		output.Close()         // a child may still have the other end
		<-a.Exited
	})
	return a
}

func (a *App) listen(output io.Reader, answered func(Reply)) {
	lines := bufio.NewScanner(output)
	for lines.Buffer(nil, longestLine); lines.Scan(); {
		if m := replyLine.FindStringSubmatch(lines.Text()); m != nil {
			id, _ := strconv.Atoi(m[2])
			answered(Reply{id, m[1] == "ok", m[3]})
		} else {
			a.log(lines.Text())
		}
	}
}

func (a *App) log(line string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.output = append(a.output, line)
}

// Send makes a request. An app that has died shows in Exited.
func (a *App) Send(operation, key string, id int) { fmt.Fprintln(a.input, operation, key, id) }

// Died reports whether Exited is closed.
func (a *App) Died() bool {
	select {
	case <-a.Exited:
		return true
	default:
		return false
	}
}

// Log is what the app has printed besides replies, and how it exited.
func (a *App) Log() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.output, "\n")
}

// Tail is the end of a log.
func Tail(log string) string { return log[max(0, len(log)-1500):] }
