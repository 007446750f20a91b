// Package simnet is an in-memory network with faults, for tests. It blocks
// only on channels, condition variables and timers, so it works under
// testing/synctest.
package simnet

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

// Options describe a path. They apply to each direction separately, and the
// zero value is a perfect path.
type Options struct {
	// Delay is the one-way delay.
	Delay time.Duration
	// Jitter is the most that is added to Delay at random. Bytes stay in order.
	Jitter time.Duration
	// Seed fixes the jitter.
	Seed uint64
	// Rate is in bytes a second. Zero is unlimited.
	Rate int
	// Buffer bounds the bytes that are in flight or unread. The default is
	// 256 KiB.
	Buffer int
	// CutAToB and CutBToA reset the connection once exactly that many bytes
	// have arrived in that direction. A is the end that dialled. Zero never cuts.
	CutAToB, CutBToA int64
}

// Conn is one end of a simulated TCP connection.
type Conn struct {
	in, out       *direction
	local, remote netip.AddrPort
	closed        atomic.Bool
	abortive      atomic.Bool
	silenced      atomic.Bool // its process is dead
	queued        atomic.Bool // it has yet to be accepted
}

// Pipe returns the two ends of a connection over the given path.
func Pipe(path Options) (a, b *Conn) {
	return pipe(netip.AddrPortFrom(clientV4, firstEphemeralPort), netip.MustParseAddrPort("198.51.100.1:443"), path)
}

func pipe(from, to netip.AddrPort, path Options) (a, b *Conn) {
	ab, ba := newDirection(path, path.CutAToB, 0), newDirection(path, path.CutBToA, 1)
	return &Conn{in: ba, out: ab, local: from, remote: to}, &Conn{in: ab, out: ba, local: to, remote: from}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.read(p)
	return n, c.opError("read", err)
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.silenced.Load() {
		return 0, c.opError("write", net.ErrClosed)
	}
	n, cutAt, err := c.out.write(p)
	if !cutAt.IsZero() {
		c.in.reset(cutAt)
	}
	return n, c.opError("write", err)
}

// CloseWrite gives the peer io.EOF after what was written so far.
func (c *Conn) CloseWrite() error { return c.opError("close", c.out.finish()) }

// Close gives the peer io.EOF, or ECONNRESET after SetLinger(0).
func (c *Conn) Close() error { return c.shut(c.abortive.Load()) }

func (c *Conn) shut(abortive bool) error {
	if c.closed.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	// The reader is woken last, so that it cannot slip in a goodbye of its own.
	arrival := time.Now().Add(c.out.path.Delay)
	if abortive {
		c.out.reset(arrival)
	}
	c.out.closeWriter()
	c.in.closeReader(arrival)
	if abortive {
		c.in.reset(arrival)
	}
	return nil
}

// SetLinger with zero makes Close a reset, which overtakes queued bytes.
func (c *Conn) SetLinger(seconds int) error {
	c.abortive.Store(seconds == 0)
	return nil
}

// SyscallConn fails, but lets c pass for a socket that [Process.Exec] can keep.
func (*Conn) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.in.update(func() { c.in.readDeadline = t })
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.readDeadline = t })
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writeDeadline = t })
	return nil
}

func (c *Conn) opError(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // io.EOF is never wrapped
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *Conn) abort() { _ = c.shut(true) }
