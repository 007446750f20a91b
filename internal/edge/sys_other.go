//go:build !linux

package edge

import (
	"net"
	"syscall"
)

func newNativeEngine(e *Edge, ln *net.TCPListener) (engine, error) { return newPortableEngine(e, ln) }

func controlBind(_, _ string, _ syscall.RawConn) error { return nil }

// queuedIn stands in for a measurement with a socket buffer of a common size.
func queuedIn(*net.TCPConn) int64 { return 128 << 10 }
