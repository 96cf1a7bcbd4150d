//go:build !(linux && (amd64 || arm64))

package server

import "syscall"

func readNow(fd int, p []byte) (int, error) { return readResult(syscall.Read(fd, p)) }

// writeNow returns how much the socket took.
func writeNow(fd int, p []byte) int {
	n, _ := syscall.Write(fd, p)
	return max(n, 0)
}
