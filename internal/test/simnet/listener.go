package simnet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

type listener struct {
	network *Network
	owner   *Process // may be nil
	addr    netip.AddrPort
	path    Options
	pending chan *Conn
	closed  chan struct{}

	// The network's lock guards these.
	expired chan struct{} // closed at the deadline
	expiry  *time.Timer
}

func (l *listener) connect(ctx context.Context, from netip.AddrPort) (*Conn, error) {
	near, far := pipe(from, l.addr, l.path)
	far.queued.Store(true)
	l.owner.adopt(far)
	select {
	case l.pending <- far:
	case <-l.closed:
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case <-l.closed: // Close may have emptied the backlog already.
		l.resetPending()
	default:
	}
	return near, nil
}

func (l *listener) Accept() (net.Conn, error) {
	l.network.mu.Lock()
	expired := l.expired
	l.network.mu.Unlock()
	select {
	case c := <-l.pending:
		c.queued.Store(false)
		return c, nil
	case <-expired:
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: os.ErrDeadlineExceeded}
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
}

// SetDeadline is as in [net.TCPListener].
func (l *listener) SetDeadline(t time.Time) error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.network.servers[l.addr] != l {
		return &net.OpError{Op: "set", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
	if l.expiry != nil && !l.expiry.Stop() {
		l.expired = make(chan struct{})
	}
	l.expiry = nil
	if expired := l.expired; !t.IsZero() {
		l.expiry = time.AfterFunc(time.Until(t), func() { close(expired) })
	}
	return nil
}

// SyscallConn is like [Conn.SyscallConn].
func (*listener) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }

func (l *listener) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.network.servers[l.addr] != l {
		return &net.OpError{Op: "close", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
	delete(l.network.servers, l.addr)
	close(l.closed)
	l.resetPending()
	return nil
}

func (l *listener) resetPending() {
	for {
		select {
		case c := <-l.pending:
			c.abort()
		default:
			return
		}
	}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }
