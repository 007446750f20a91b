//go:build !linux

package sock

import (
	"io"
	"net"
	"syscall"
)

// A Poller can watch no socket on this system.
type Poller struct{}

// A Watch is never made.
type Watch struct{ io.ReadWriter }

// Watch returns nil.
func (*Poller) Watch(net.Conn, func()) *Watch { return nil }

// Stop does nothing.
func (*Watch) Stop() {}

// ErrWouldBlock is never returned.
const ErrWouldBlock = syscall.EAGAIN
