package proxy

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link/bridge"
)

// A refused client gets this long to read why, while what it sent ahead is discarded.
const (
	refusalTime  = time.Second
	maxDiscarded = 256 << 10
)

// A clientConn is a client's connection, which may have TLS on it, and of which some
// bytes have been read too early. To a bridge it behaves as a plain socket does.
type clientConn struct {
	net.Conn
	early   []byte
	onClose func() // may be nil
	resets  atomic.Bool
}

func (c *clientConn) NetConn() net.Conn { return c.Conn }

// bare reports whether the client is no more than a socket, which can be handed over.
func (c *clientConn) bare() bool {
	_, plain := c.Conn.(*net.TCPConn)
	return plain && c.onClose == nil
}

// bridge returns one whose first end is the client.
func (c *clientConn) bridge(notes map[string]string) *bridge.Bridge {
	if c.bare() {
		return &bridge.Bridge{Ends: [2]bridge.End{bridge.Of(c.Conn)}, Held: [2][]byte{c.early}, Notes: notes}
	}
	return &bridge.Bridge{Ends: [2]bridge.End{bridge.Of(c)}}
}

func (c *clientConn) Read(p []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

// Write takes an empty write, which is a question for the kernel, past any TLS.
func (c *clientConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		if socket, ok := sock.Find[*net.TCPConn](c.Conn); ok {
			return socket.Write(p)
		}
	}
	return c.Conn.Write(p)
}

func (c *clientConn) SetLinger(seconds int) error {
	c.resets.Store(seconds == 0)
	if socket, ok := sock.Find[sock.Lingerer](c.Conn); ok {
		return socket.SetLinger(seconds)
	}
	return nil
}

// CloseWrite ends TLS and then TCP, since some clients notice only the second.
func (c *clientConn) CloseWrite() (err error) {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		err = conn.CloseWrite()
	}
	if socket, ok := sock.Find[*net.TCPConn](c.Conn); ok {
		_ = socket.CloseWrite() // it may be the same
	}
	return err
}

// Close keeps TLS from saying a clean goodbye ahead of a reset.
func (c *clientConn) Close() error {
	if c.onClose != nil {
		defer c.onClose()
	}
	if c.resets.Load() {
		sock.Abort(c.Conn)
		return nil
	}
	return c.Conn.Close()
}

// refuse sends a last answer. Closing on unread bytes would send a reset, which could
// overtake it.
func (c *clientConn) refuse(answer []byte) {
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(refusalTime)) // a closed conn fails the write
	if _, err := c.Write(answer); err == nil && c.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, c, maxDiscarded)
	}
}
