package bridge

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/sock"
)

// ProbeInterval is how often an end that is not being read is checked for life.
const ProbeInterval = 5 * time.Second

type socket struct {
	conn   net.Conn
	ctx    context.Context
	cancel context.CancelCauseFunc
	unread *time.Timer // runs probe while no Read is waiting

	mu       sync.Mutex // held during a write
	writeErr error
	sentEOF  bool
}

// Of makes an End of a stream or a socket. Until a socket is closed in good
// order it stays ready to send a RST, or the kernel would say a clean goodbye
// for a killed process.
func Of(conn net.Conn) End {
	if end, ok := conn.(End); ok {
		return end
	}
	s := &socket{conn: conn}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.linger(0)
	s.unread = time.AfterFunc(math.MaxInt64, s.probe) // until the first Read
	return s
}

// ConnOf returns what [Of] has made end from, or nil for an end of another kind.
func ConnOf(end End) net.Conn {
	if s, ok := end.(*socket); ok {
		return s.conn
	}
	conn, _ := end.(net.Conn)
	return conn
}

// probeFailure returns the reset that a socket has reported to a write, if it has.
func probeFailure(end End) error {
	s, ok := end.(*socket)
	if !ok {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if holdfast.ReasonOf(s.writeErr) != holdfast.Reset {
		return nil
	}
	return s.writeErr
}

// probe notices the death of a socket that nobody reads, because it has given
// EOF or the other end takes no more. TCP's keep-alives tell the kernel, and an
// empty write, which sends nothing, asks the kernel.
func (s *socket) probe() {
	if !s.mu.TryLock() { // a write is under way, and will find out by itself
		s.unread.Reset(ProbeInterval)
		return
	}
	defer s.mu.Unlock()
	_, err := s.conn.Write(nil)
	if s.sentEOF && !errno.Is(err, errno.Reset, errno.TimedOut) {
		err = nil // any write fails now
	}
	if err != nil {
		s.cancel(s.failWrites(err))
	} else if s.ctx.Err() == nil {
		s.unread.Reset(ProbeInterval)
	}
}

// failWrites keeps the first error, since later ones no longer tell of a reset.
func (s *socket) failWrites(err error) error {
	if s.writeErr == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return reset(err) // which says nothing of the peer
	}
	if s.writeErr == nil {
		s.writeErr = writeError(err)
	}
	return s.writeErr
}

func (s *socket) linger(seconds int) {
	if c, ok := s.conn.(sock.Lingerer); ok {
		_ = c.SetLinger(seconds) // fails only if it is closed already
	}
}

// Read guards against a false EOF. The kernel reports a reset once, and if a
// write got that report, reads see the end of the stream.
func (s *socket) Read(p []byte) (int, error) {
	s.unread.Stop()
	n, err := s.conn.Read(p)
	s.unread.Reset(ProbeInterval)
	ended := errors.Is(err, io.EOF)
	if ended && sock.Disconnected(s.conn) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if holdfast.ReasonOf(s.writeErr) == holdfast.Reset {
			return n, s.writeErr
		}
	}
	if err != nil && !ended {
		err = reset(err)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.conn.Write(p)
	if err != nil {
		return n, s.failWrites(err)
	}
	return n, nil
}

// writeError tells a peer that closed in good order, and then refused what
// was still coming, from one that aborted.
func writeError(err error) error {
	if errno.Is(err, errno.BrokenPipe) {
		return &holdfast.Error{Reason: holdfast.Closed, Detail: "the other end has closed the connection", Err: err}
	}
	return reset(err)
}

func reset(err error) error {
	return &holdfast.Error{Reason: holdfast.Reset, Detail: "the connection was reset", Err: err}
}

// CloseWrite leaves it to Read to find out why it failed, if it does.
func (s *socket) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sentEOF = true
	if c, ok := s.conn.(interface{ CloseWrite() error }); ok {
		_ = c.CloseWrite()
	}
	return nil
}

func (s *socket) Close() error {
	s.linger(-1)
	return s.close()
}

func (s *socket) Abort(error) { _ = s.close() }

func (s *socket) close() error {
	s.cancel(net.ErrClosed)
	s.unread.Stop()
	return s.conn.Close()
}

func (s *socket) Context() context.Context { return s.ctx }
