//go:build linux && (amd64 || arm64)

package server

import (
	"syscall"
	"unsafe"
)

// The socket never blocks, so these calls skip the scheduler's bookkeeping;
// and recvfrom and sendto skip the file layer that read and write go through.

func readNow(fd int, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	if errno != 0 {
		return readResult(0, errno)
	}
	return readResult(int(n), nil)
}

// writeNow returns how much the socket took.
func writeNow(fd int, p []byte) int {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), syscall.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}
