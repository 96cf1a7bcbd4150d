package testbed

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// starting keeps forks apart from the probing of ports.
var starting sync.RWMutex

// Process is a running server. Its methods that change its state belong to the
// goroutine of the test that started it.
type Process struct {
	t TB
	launch
	log string

	cmd    *exec.Cmd
	exited chan struct{}
	frozen map[int]func() // stopped children, and how to take each off the reaper's list
}

// launch says how to run a process, and how to tell that it serves.
type launch struct {
	name  string
	dir   string
	argv  []string
	user  *syscall.Credential
	ready func() error
	// forks is set for a server with a process per connection.
	forks bool
	// stop and discard end it cleanly and at once; by default SIGTERM and SIGKILL.
	stop, discard syscall.Signal
	options
}

// StartProcess runs any other server, and waits until addr accepts connections.
func StartProcess(t TB, addr string, argv []string, opts ...Option) *Process {
	t.Helper()
	name := filepath.Base(argv[0])
	return start(t, launch{
		name: name + " " + addr, dir: scratchDir(t, name), argv: append([]string{program(t, argv[0])}, argv[1:]...),
		ready: func() error { return accepts(addr) }, options: collect(opts),
	})
}

func start(t TB, l launch) *Process {
	t.Helper()
	l.stop, l.discard = cmp.Or(l.stop, syscall.SIGTERM), cmp.Or(l.discard, syscall.SIGKILL)
	l.argv = append(l.argv, l.args...)
	if l.cpus != "" {
		l.argv = append([]string{program(t, "taskset"), "-c", l.cpus}, l.argv...)
	}
	p := &Process{t: t, launch: l, log: filepath.Join(l.dir, "output.log"), frozen: map[int]func(){}}
	t.Cleanup(p.cleanup)
	p.Restart()
	return p
}

// Restart kills the process if it runs, starts it again on the same port and
// data, and waits until it serves.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(p.t, err)
	defer log.Close()

	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.dir, append(os.Environ(), p.env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.user}
	reaper := theReaper(p.t)
	starting.RLock()
	err = cmd.Start()
	starting.RUnlock()
	check(p.t, err)
	forget, exited := reaper.adopt(cmd.Process.Pid, p.discard), make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		forget()
		close(exited)
	}()

	settled := func() bool { err = p.ready(); return err == nil || !p.Running() }
	for patiences := 3; patiences > 0 && !poll(settled); { // several JVMs that start together on a busy machine need more than one
		patiences--
	}
	if err != nil {
		p.t.Fatalf("testbed: %s did not start: %v\n%s", p.name, err, p.logTail())
	}
}

// PID is the process id of the latest start.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has started and not yet exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Signal sends sig, and does nothing if the process has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Wait returns the exit code once the process has ended: -1 if by a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.name+" exits", func() bool { return !p.Running() })
	return p.cmd.ProcessState.ExitCode()
}

// Stop shuts the process down cleanly, with SIGTERM, and returns its exit code.
// Postgres gets SIGINT, since on SIGTERM it waits for its clients to leave.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(p.stop)
	p.Thaw()
	return p.Wait()
}

// Kill is kill -9, of Postgres's children too. It returns when they are gone.
func (p *Process) Kill() {
	p.t.Helper()
	if !p.Running() {
		return
	}
	if p.forks {
		p.Freeze()
	}
	p.Signal(syscall.SIGKILL)
	children := p.releaseChildren(syscall.SIGKILL)
	p.Wait()
	p.awaitState(children, "Z")
}

// Freeze stops the process and its children with SIGSTOP: connections stay
// open and go unanswered.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	p.awaitState([]int{p.PID()}, "TZ")
	var children []int
	for pid, status := range processTable(p.t) {
		if status.parent == p.PID() && p.frozen[pid] == nil {
			p.frozen[pid] = theReaper(p.t).adopt(pid, syscall.SIGKILL)
			_ = syscall.Kill(pid, syscall.SIGSTOP)
			children = append(children, pid)
		}
	}
	p.awaitState(children, "TZ")
}

// Thaw undoes [Process.Freeze].
func (p *Process) Thaw() {
	p.releaseChildren(syscall.SIGCONT)
	p.Signal(syscall.SIGCONT)
}

func (p *Process) releaseChildren(sig syscall.Signal) (pids []int) {
	for pid, forget := range p.frozen {
		_ = syscall.Kill(pid, sig)
		forget()
		pids = append(pids, pid)
	}
	clear(p.frozen)
	return pids
}

// awaitState waits until each process is gone or in one of the states, as ps spells them.
func (p *Process) awaitState(pids []int, states string) {
	p.t.Helper()
	if len(pids) == 0 {
		return
	}
	Eventually(p.t, p.name+" takes its signal", func() bool {
		table := processTable(p.t)
		for _, pid := range pids {
			if status, ok := table[pid]; ok && !strings.Contains(states, status.state[:1]) {
				return false
			}
		}
		return true
	})
}

type processStatus struct {
	parent int
	state  string
}

func processTable(t TB) map[int]processStatus {
	t.Helper()
	table := map[int]processStatus{}
	for line := range strings.Lines(run(t, exec.Command(program(t, "ps"), "-A", "-o", "pid=", "-o", "ppid=", "-o", "state="))) {
		var pid int
		var status processStatus
		if _, err := fmt.Sscan(line, &pid, &status.parent, &status.state); err == nil {
			table[pid] = status
		}
	}
	return table
}

// Log is everything that the process has printed, over all its starts.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log) // absent only before the first start
	return string(text)
}

// WaitLog waits until the log contains text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s logs %q", p.name, text), func() bool { return strings.Contains(p.Log(), text) })
}

func (p *Process) logTail() string {
	const most = 6 << 10
	text := p.Log()
	return text[max(0, len(text)-most):]
}

func (p *Process) cleanup() {
	if p.Running() {
		p.Signal(p.discard)
		p.Thaw()
		p.Wait()
	}
	if _, report, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
		p.t.Fatalf("%s reported a data race:%s", p.name, report[:min(len(report), 16<<10)])
	}
	if t, ok := p.t.(interface{ Failed() bool }); ok && t.Failed() {
		p.t.Logf("log of %s:\n%s", p.name, p.logTail())
	}
}
