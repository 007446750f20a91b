package tlsgate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/sock"
)

// The pause after a temporary accept error doubles between these.
const (
	minPause = 5 * time.Millisecond
	maxPause = time.Second
)

// A Listener is a [net.Listener] whose connections have finished a TLS
// handshake.
type Listener struct {
	inner     net.Listener
	cfg       Config
	scheduler *scheduler
	ready     chan *tls.Conn // unbuffered: until it is accepted, a connection is pending
	// The scheduler bounds its own connections. This also bounds those about to
	// enter, and those that were shed but whose goroutine has yet to end.
	running chan struct{}

	ctx        context.Context // its cause is what Accept returns from then on
	stop       context.CancelCauseFunc
	closeInner func() error
	closing    sync.RWMutex // keeps Admit from adding to goroutines once Close waits
	goroutines sync.WaitGroup

	finished, failed, refused, empty, probes, acceptErrors atomic.Uint64
}

// New starts accepting connections from ln, which the Listener then owns. If
// cfg.TLS has no source of certificates, Accept says so.
func New(ln net.Listener, cfg Config) *Listener {
	cfg = cfg.withDefaults()
	l := &Listener{
		inner:      ln,
		cfg:        cfg,
		scheduler:  newScheduler(cfg.MaxWaiting, cfg.MaxHandshakes),
		ready:      make(chan *tls.Conn),
		running:    make(chan struct{}, 2*min(cfg.MaxWaiting, math.MaxInt/2)),
		closeInner: sync.OnceValue(ln.Close),
	}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	if c := cfg.TLS; c == nil || len(c.Certificates) == 0 && c.GetCertificate == nil && c.GetConfigForClient == nil {
		l.stop(errors.New("tlsgate: Config.TLS has no certificate"))
		return l
	}
	l.goroutines.Go(l.acceptLoop)
	return l
}

// Accept returns a *[tls.Conn] with a finished handshake and no deadline. Its
// RemoteAddr is for [holdfast.PeerOf]. Its NetConn has in turn a NetConn method,
// which returns the connection that the inner listener made.
//
// An error is final: the Listener was closed, or the inner one failed for good.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	}
}

// Admit takes a connection that arrived inside one that Accept returned, such as
// a WebSocket, through a handshake of its own and within the same bounds. Its
// RemoteAddr must be the outer connection's, whose addresses it keeps: it may
// not begin with a PROXY header. Admit does not wait, and owns conn.
func (l *Listener) Admit(conn net.Conn) {
	if !l.startNested(conn) {
		conn.Close()
	}
}

func (l *Listener) startNested(conn net.Conn) bool {
	l.closing.RLock()
	defer l.closing.RUnlock()
	if l.ctx.Err() != nil {
		return false
	}
	select {
	case l.running <- struct{}{}:
		l.start(conn, true)
		return true
	default:
		return false
	}
}

// start needs a place in running, and gives it back.
func (l *Listener) start(raw net.Conn, nested bool) {
	l.goroutines.Go(func() {
		l.admit(raw, nested)
		<-l.running
	})
}

// Close closes the inner listener and every connection that Accept has not
// returned, and waits for the Listener's goroutines.
func (l *Listener) Close() error {
	l.closing.Lock()
	l.stop(net.ErrClosed)
	l.closing.Unlock()
	err := l.closeInner()
	l.goroutines.Wait()
	return err
}

// Addr returns the inner listener's address.
func (l *Listener) Addr() net.Addr { return l.inner.Addr() }

// Stats counts what a [Listener] has done. Each connection adds to exactly one
// of the first five counters.
type Stats struct {
	Finished uint64 // handshakes that succeeded
	Failed   uint64 // bad or untrusted headers, and handshakes that did not succeed
	Refused  uint64 // connections from a source whose policy is Refuse
	Empty    uint64 // connections that sent nothing, or only a PROXY header
	Probes   uint64 // probes, finished or not

	Shed         uint64 // connections closed to make room for others
	AcceptErrors uint64 // temporary errors of the inner listener

	Waiting int // connections now on their way to Accept; see Config.MaxWaiting
}

// Stats returns the current counts.
func (l *Listener) Stats() Stats {
	s := l.scheduler.stats()
	s.Finished = l.finished.Load()
	s.Failed = l.failed.Load()
	s.Refused = l.refused.Load()
	s.Empty = l.empty.Load()
	s.Probes = l.probes.Load()
	s.AcceptErrors = l.acceptErrors.Load()
	return s
}

// acceptLoop calls no method of a connection and none of the user's functions:
// any of them might wait for a peer.
func (l *Listener) acceptLoop() {
	for {
		select {
		case l.running <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		raw, err := l.acceptInner()
		if err != nil {
			// Wrapping also hides Temporary, on which servers would retry for ever.
			l.stop(fmt.Errorf("tlsgate: %w", err))
			return
		}
		l.start(raw, false)
		if !sock.Pending.Available() {
			l.scheduler.shedSome(false)
			time.Sleep(minPause) // for those that were shed to close
		}
	}
}

// acceptInner outlasts temporary errors.
func (l *Listener) acceptInner() (net.Conn, error) {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		raw, err := l.inner.Accept()
		switch {
		case err == nil:
			return raw, nil
		case errno.Is(err, errno.Exhausted):
			// The kernel reports this even if nobody is knocking, so the last few,
			// who may just have been let in, get time to finish.
			l.scheduler.shedSome(pause == maxPause)
		case !isTransient(err):
			return nil, err
		}
		l.acceptErrors.Add(1)
		l.cfg.Logger.Warn("cannot accept connections for now", "error", err)
		select {
		case <-time.After(pause):
		case <-l.ctx.Done():
			return nil, err
		}
	}
}

// isTransient reports whether the next Accept may well succeed. Linux reports a
// new connection's network error as if it were the listener's.
func isTransient(err error) bool {
	var t interface{ Temporary() bool }
	return errors.As(err, &t) && t.Temporary() && !errors.Is(err, os.ErrDeadlineExceeded) || errno.Is(err, errno.AcceptLost)
}
