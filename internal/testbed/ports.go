package testbed

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// The range lies below every system's ephemeral ports, so no outgoing
// connection takes a port while its server is down.
const (
	firstPort = 12000
	portCount = 20000
)

// Processes reserve a port by locking that byte of one shared file. The kernel
// releases the locks of a process that dies.
var ports = struct {
	sync.Mutex
	locks *os.File
	held  map[int]bool // a process's own locks do not exclude it
	next  int
}{held: map[int]bool{}, next: rand.N(portCount)}

// FreeAddr reserves a loopback address, for TCP and UDP, until the caller's cleanup.
func FreeAddr(t TB) string {
	t.Helper()
	return loopback(FreePorts(t, 1))
}

// FreeClusterAddr is [FreeAddr] for cluster.listen: it reserves the next port up too.
func FreeClusterAddr(t TB) string {
	t.Helper()
	return loopback(FreePorts(t, 2))
}

// FreePorts reserves n consecutive ports and returns the first.
func FreePorts(t TB, n int) int {
	t.Helper()
	ports.Lock()
	defer ports.Unlock()
	if ports.locks == nil {
		locks, err := openPortLocks()
		check(t, err)
		ports.locks = locks
	}
	for range portCount {
		first := firstPort + ports.next%portCount
		ports.next += n
		if !reserve(first, n) {
			continue
		}
		t.Cleanup(func() {
			ports.Lock()
			defer ports.Unlock()
			release(first, n)
		})
		return first
	}
	t.Fatalf("testbed: no free port from %d to %d", firstPort, firstPort+portCount)
	return 0
}

func openPortLocks() (*os.File, error) {
	path := filepath.Join(os.TempDir(), "tiercache-testbed-ports")
	// Linux refuses O_CREAT on another user's file in /tmp.
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return nil, err
	}
	return f, f.Chmod(0o666)
}

func reserve(first, n int) bool {
	for i := range n {
		port := first + i
		if ports.held[port] || lockPort(port, syscall.F_WRLCK) != nil {
			release(first, i)
			return false
		}
		ports.held[port] = true
		if !unused(loopback(port)) {
			release(first, i+1)
			return false
		}
	}
	return true
}

func release(first, n int) {
	for port := first; port < first+n; port++ {
		delete(ports.held, port)
		_ = lockPort(port, syscall.F_UNLCK) // at worst the port stays reserved
	}
}

func lockPort(port int, kind int16) error {
	return syscall.FcntlFlock(ports.locks.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: kind, Start: int64(port), Len: 1})
}

func unused(addr string) bool {
	// A child forked meanwhile would hold the probe's sockets until its exec.
	starting.Lock()
	defer starting.Unlock()
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", addr)
	return err == nil && udp.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
