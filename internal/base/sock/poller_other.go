//go:build !linux

package sock

import (
	"errors"
	"io"
	"net"
)

// A Poller can watch no socket on this system.
type Poller struct{}

// A Watch is never made.
type Watch struct{ io.ReadWriter }

// Watch returns nil.
func (*Poller) Watch(net.Conn, func()) *Watch { return nil }

// Help does nothing.
func (*Poller) Help() {}

// Stop does nothing.
func (*Watch) Stop() {}

// ErrWouldBlock is never returned.
var ErrWouldBlock = errors.New("nothing has arrived")
