package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/accept"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// drainTime lets the last replies out when the daemon stops.
const drainTime = 500 * time.Millisecond

// A Server is the daemon's end of the socket. Register its handlers, then call
// Listen.
type Server struct {
	side     string
	handlers map[Op]func(*link.Stream)
	ctx      context.Context
	cancel   context.CancelFunc
	tasks    sync.WaitGroup

	process  *handover.Process // see Reloadable
	freezing chan struct{}     // tells links to save themselves
	links    sync.WaitGroup
	channels Channels
}

// NewServer returns a Server that calls its daemon side, as in "the agent".
func NewServer(side string) *Server {
	s := &Server{side: side, handlers: map[Op]func(*link.Stream){}, freezing: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Handle registers an operation with one reply.
func Handle[Req, Reply any](s *Server, op Op, f func(context.Context, Req) (Reply, error)) {
	HandleStream(s, op, func(ctx context.Context, req Req, call *link.Stream) error {
		reply, err := f(ctx, req)
		if err != nil {
			return err
		}
		return Send(call, reply)
	})
}

// HandleStream registers an operation that has the call to itself once the
// request is read. Its context ends when the caller or the server goes. An
// error that it returns becomes the caller's next value.
func HandleStream[Req any](s *Server, op Op, f func(context.Context, Req, *link.Stream) error) {
	s.handlers[op] = func(call *link.Stream) { answer(call, call, f) }
}

func answer[Req any](call *link.Stream, request io.Reader, f func(context.Context, Req, *link.Stream) error) {
	defer call.Close()
	call.Accept()
	req, err := Receive[Req](request)
	if err == nil {
		err = f(link.WithOpener(call.Context(), call.Opener()), req, call)
	}
	if err != nil {
		Fail(call, err)
	}
}

// Fail makes err the caller's next value.
func Fail(call *link.Stream, err error) {
	reply := failure{Detail: err.Error()}
	if e, ok := errors.AsType[*holdfast.Error](err); ok {
		reply.Reason, reply.RetryAfter = e.Reason, e.RetryAfter
	}
	_ = write(call, envelope[None]{Failure: &reply}) // the caller may be gone
}

// Listen starts serving dir, whose lock the caller must hold.
func (s *Server) Listen(dir string) error {
	s.restoreLinks()
	ln, err := s.process.ListenWith(socketKind, func() ([]handover.Socket, error) {
		ln, err := listen(dir)
		return []handover.Socket{ln}, err
	})
	withdraw := announce(dir)
	listening, stop := context.WithCancel(context.Background())
	s.tasks.Go(func() {
		<-s.ctx.Done()
		withdraw() // first, or a daemon that stops would seem to have lost its socket
		stop()
	})
	var accepting sync.WaitGroup
	s.process.OnFreeze(func() {
		stop()
		accepting.Wait()
		close(s.freezing)
		s.links.Wait()
	})
	if err != nil {
		return fmt.Errorf("open the control socket: %w", err)
	}
	accepting.Add(1)
	s.tasks.Go(func() {
		defer accepting.Done()
		if accept.Loop(listening, ln, slog.New(slog.DiscardHandler), s.Serve); !s.process.Leaving() {
			os.Remove(filepath.Join(dir, socketDir, socketName))
		}
	})
	return nil
}

// Serve takes calls in the background from a connection that the caller has
// authenticated. It must not be called at the same time as Close.
func (s *Server) Serve(conn net.Conn) {
	l, carrier := link.Local(s.linkConfig(conn), conn)
	s.watch(l, carrier, conn)
}

func (s *Server) linkConfig(conn net.Conn) link.Config {
	route := s.route
	if conn, isUnix := conn.(*net.UnixConn); isUnix {
		if user, known := sock.PeerUser(conn); known {
			route = func(call *link.Stream) {
				call.Vouch(user)
				s.route(call)
			}
		}
	}
	return link.Config{Side: link.GatewaySide, Incoming: route}
}

// watch runs a link in the background, and ends it with the server.
func (s *Server) watch(l *link.Link, carrier *link.Carrier, conn net.Conn) {
	s.tasks.Go(func() { _ = carrier.Run() }) // its calls learn why it ended
	s.links.Add(1)
	s.tasks.Go(func() {
		defer s.links.Done()
		s.await(l, conn)
	})
}

func (s *Server) await(l *link.Link, conn net.Conn) {
	select {
	case <-l.Context().Done():
	case <-s.freezing:
		s.saveLink(l, conn)
	case <-s.ctx.Done():
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		l.Drain(ctx)
		l.Close(&holdfast.Error{Reason: holdfast.Shutdown, Detail: s.side + " is stopping"})
	}
}

func (s *Server) route(call *link.Stream) {
	if h := s.handlers[Op(call.Service())]; h != nil {
		s.tasks.Go(func() { h(call) })
		return
	}
	call.Abort(&holdfast.Error{
		Reason: holdfast.Incompatible,
		Detail: fmt.Sprintf("the directory belongs to %s, which has no operation %q", s.side, call.Service()),
	})
}

// Close ends all calls and waits for their handlers.
func (s *Server) Close() {
	s.cancel()
	s.tasks.Wait()
}
