package service

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
)

const (
	dialTimeout = 10 * time.Second
	backlogPoll = 20 * time.Millisecond
)

// A Backend is a server that streams are bridged to.
type Backend struct {
	// Addr is HOST:PORT or unix:PATH.
	Addr string
	Log  *slog.Logger
	// Prepare, if set, sees each connection before any of its stream's bytes.
	Prepare func(*link.Stream, net.Conn) error
	// Resume, if set, takes its place for a stream that was open before a reload.
	Resume func(*link.Stream, net.Conn) error

	simulated handover.Dial
}

// Expose offers b as a service. A stream is accepted only once b has answered.
func (r *Registry) Expose(name string, b Backend) error {
	if err := names.Service(name); err != nil {
		return err
	}
	if path, unix := sock.UnixPath(b.Addr); unix {
		if err := sock.CheckUnixPath(path); err != nil {
			return fault.Invalid("service %q: %v", name, err)
		}
	} else if _, port, err := net.SplitHostPort(b.Addr); err != nil || port == "" {
		return fault.Invalid("address %q of service %q is not HOST:PORT or unix:PATH", b.Addr, name)
	}
	b.simulated = r.Process.SimulatedDial()
	kind := "expose " + name
	join := func(br *bridge.Bridge) {
		if err := r.Process.Join(r.bridges, kind, br); err != nil {
			b.Log.Debug("stream failed", "service", name, "reason", holdfast.ReasonOf(err), "error", err)
		}
	}
	r.Process.Adopt(kind, func(br bridge.Bridge) (err error) {
		s := br.Ends[0].(*link.Stream)
		s.Accept() // the reload may have come just before
		if b.Resume != nil {
			err = b.Resume(s, bridge.ConnOf(br.Ends[1]))
		}
		if err == nil {
			r.handlers.Go(func() { join(&br) })
		}
		return err
	})
	return r.Handle(name, func(s *link.Stream) { b.serve(s, join) })
}

func (b Backend) serve(s *link.Stream, join func(*bridge.Bridge)) {
	conn, err := b.dial(s)
	if err != nil {
		b.refuse(s, err)
		return
	}
	s.Accept()
	join(&bridge.Bridge{Ends: [2]bridge.End{s, conn}})
}

func (b Backend) dial(s *link.Stream) (bridge.End, error) {
	conn, err := b.connect(s.Context())
	if err != nil {
		return nil, err
	}
	end := bridge.Of(conn)
	if b.Prepare != nil {
		if err := b.Prepare(s, conn); err != nil {
			sock.Abort(conn)
			return nil, err
		}
	}
	return end, nil
}

func (b Backend) connect(ctx context.Context) (net.Conn, error) {
	if b.simulated != nil {
		return b.simulated(ctx, b.Addr)
	}
	dialer := net.Dialer{Timeout: dialTimeout, Control: checkDescriptor}
	path, unix := sock.UnixPath(b.Addr)
	if !unix {
		return sock.DialHost(ctx, dialer, b.Addr)
	}
	// Where TCP would wait for room in the server's backlog, a Unix socket fails.
	for giveUp := time.Now().Add(dialTimeout); ; time.Sleep(backlogPoll) {
		conn, err := dialer.DialContext(ctx, "unix", path)
		if !errno.Is(err, errno.BacklogFull) || time.Now().After(giveUp) {
			return conn, err
		}
	}
}

func checkDescriptor(_, _ string, raw syscall.RawConn) error {
	if !sock.Bridged.AllowsRaw(raw) {
		return &holdfast.Error{Reason: holdfast.Busy, Detail: "busy: the side that exposes the service is short of descriptors"}
	}
	return nil
}

func (b Backend) refuse(s *link.Stream, err error) {
	if busy, ok := errors.AsType[*holdfast.Error](err); ok {
		b.Log.Warn("refused a stream for lack of descriptors", "service", s.Service(), "limit", sock.DescriptorLimit())
		s.Abort(busy)
		return
	}
	if s.Context().Err() == nil {
		b.Log.Warn("an exposed service does not answer", "service", s.Service(), "error", err)
	}
	s.Abort(unavailable(err))
}

// unavailable says what went wrong without the address, which is not the
// peer's to know.
func unavailable(err error) error {
	detail := "unavailable: the service is exposed, but refuses connections or cannot be reached"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		detail = "unavailable: the service is exposed, but its host name does not resolve"
	} else if errno.Timeout(err) {
		detail = "unavailable: the service is exposed, but does not answer"
	}
	return &holdfast.Error{Reason: holdfast.Unavailable, Detail: detail}
}
