package link

import (
	"cmp"
	"net"
	"sync"

	"github.com/holdfast/holdfast/internal/base/sock"
)

// A socket lies beneath a carrier's TLS. It reports bytes as they arrive, so
// that a slow record is not taken for silence, and it joins the records of a
// batch, which crypto/tls would write with a system call each.
type socket struct {
	net.Conn
	// These are set before the read loop starts, and belong to it.
	carrier *Carrier // nil unless there is one to report to
	records recordReader
	watch   *sock.Watch // see bypass

	mu   sync.Mutex // keeps writes in order
	held *[]byte    // non-nil between cork and flush
}

// Socket wraps the connection on which a carrier's TLS is about to run.
func Socket(c net.Conn) net.Conn { return &socket{Conn: c} }

// A Listener puts a [Socket] around each connection.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Socket(conn), nil
}

// NetConn returns the wrapped connection.
func (s *socket) NetConn() net.Conn { return s.Conn }

// socketOf finds the socket beneath conn, which is wrapped now if it has none,
// and tunes it for a carrier. The peer is waiting for an answer, so TLS is
// between two records.
func socketOf(conn net.Conn, c *Carrier) (net.Conn, *socket) {
	sock.LimitUnsent(conn, maxUnsent)
	sock.PreferBBR(conn)
	if s, ok := sock.Find[*socket](conn); ok {
		s.carrier, s.records.from = c, s.Conn
		return conn, s
	}
	s := &socket{Conn: conn, carrier: c}
	return s, s
}

// Batch joins all that write sends to the outermost [Socket] in conn into one write.
func Batch(conn net.Conn, write func() error) error {
	s, ok := sock.Find[*socket](conn)
	if !ok {
		return write()
	}
	s.cork()
	return cmp.Or(write(), s.flush())
}

// ReadAhead has the outermost [Socket] in conn read as it does beneath a carrier.
// Nobody may be reading, and TLS should be between two records.
func ReadAhead(conn net.Conn) {
	if s, ok := sock.Find[*socket](conn); ok {
		s.records.from = s.Conn
	}
}

// bypass has s read and write through w, or with nil through its connection again.
// Meanwhile the caller holds the link's mutex, and nobody else uses s.
func (s *socket) bypass(w *sock.Watch) {
	if s.watch, s.records.from = w, s.Conn; w != nil {
		s.records.from = w
	}
}

func (s *socket) Read(p []byte) (n int, err error) {
	switch {
	case s.carrier == nil:
		return s.read(p)
	case s.watch != nil && s.carrier.midFrame:
		// One read brings a ping. For anything else TLS might ask for megabytes in
		// tiny records, and that is work for the read loop.
		return 0, sock.ErrWouldBlock
	case s.watch != nil:
		if n, err = s.read(p); n > 0 {
			s.carrier.hearLocked()
		}
	default:
		s.carrier.listen()
		if n, err = s.read(p); n > 0 {
			s.carrier.hear()
		}
	}
	return n, err
}

func (s *socket) read(p []byte) (int, error) {
	if s.records.from != nil {
		return s.records.Read(p)
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.watch != nil:
		return s.watch.Write(p)
	case s.held == nil:
		return s.Conn.Write(p)
	}
	*s.held = append(*s.held, p...)
	return len(p), nil
}

var corkPool sync.Pool

func (s *socket) cork() {
	buf, ok := corkPool.Get().(*[]byte)
	if !ok {
		buf = new([]byte)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = buf
}

func (s *socket) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.Conn.Write(*s.held)
	*s.held = (*s.held)[:0]
	corkPool.Put(s.held)
	s.held = nil
	return err
}
