//go:build !linux

package connect

import (
	"syscall"
	"time"
)

// userTimeout has no effect here, as in libpq.
func userTimeout(time.Duration) func(network, address string, socket syscall.RawConn) error {
	return nil
}
