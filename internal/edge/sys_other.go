//go:build !linux

package edge

import (
	"net"
	"syscall"
)

func newNativeEngine(e *Edge, ln *net.TCPListener) (engine, error) { return newPortableEngine(e, ln) }

func controlBind(_, _ string, _ syscall.RawConn) error { return nil }

// queuedIn cannot measure here. It takes the buffers of a blocked flow to be
// full and of a common size, and those of any other to be empty.
func queuedIn(_ *net.TCPConn, blocked bool) int64 {
	if blocked {
		return 128 << 10
	}
	return 0
}
