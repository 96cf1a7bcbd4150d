package testbed

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// The reaper is a shell that reads from a pipe which processes are alive. The
// pipe closes when this process ends, even by a panic or SIGKILL; the reaper
// then signals those still listed and removes the scratch directory.
const reaperScript = `
live=' '
while read -r change entry; do
	case $change$live in
	+*) live="$live$entry " ;;
	-*" $entry "*) live="${live%%" $entry "*} ${live#*" $entry "}" ;;
	esac
done
for entry in $live; do kill -"${entry%:*}" "${entry#*:}"; kill -CONT "${entry#*:}"; done
sleep 1
rm -rf "$1"
`

type reaper struct {
	scratch string
	pipe    io.Writer
}

var startReaper = sync.OnceValues(func() (*reaper, error) {
	scratch, err := os.MkdirTemp("", "tiercache-testbed-")
	if err != nil {
		return nil, err
	}
	// Servers that refuse to run as root must reach their directories inside.
	if err := os.Chmod(scratch, 0o711); err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", "-c", reaperScript, "testbed-reaper", scratch)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &reaper{scratch, pipe}, cmd.Start()
})

func theReaper(t TB) *reaper {
	t.Helper()
	r, err := startReaper()
	check(t, err)
	return r
}

// adopt has pid sent sig when this process ends, unless forget is called first.
func (r *reaper) adopt(pid int, sig syscall.Signal) (forget func()) {
	tell := func(change string) { _, _ = fmt.Fprintf(r.pipe, "%s %d:%d\n", change, sig, pid) }
	tell("+")
	return func() { tell("-") }
}

// scratchDir is a directory that, unlike TempDir, can outlive a test and be
// handed to another user.
func scratchDir(t TB, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp(theReaper(t).scratch, name+"-")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // the reaper removes what is left
	return dir
}
