//go:build !(linux && (amd64 || arm64))

package netio

import "net"

// Without pollers, each connection's goroutine serves its hits too.
type pollers struct{}

func startPollers() (pollers, error) { return pollers{}, nil }

func (pollers) close() {}

func (pollers) adopt(nc *net.TCPConn, _ int64, _ Client) transport { return netTransport{nc} }
