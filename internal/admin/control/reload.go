package control

import (
	"bytes"
	"context"
	"io"
	"net"

	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/version"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// Reload takes None. It is answered by the daemon's successor, with a Reloaded.
const Reload Op = "reload"

// socketKind names the control socket and its links in a snapshot.
const socketKind = "control"

// Reloaded is the reply of [Reload].
type Reloaded struct {
	Version string `json:"version"`
	// Streams counts those that were open, and that go on.
	Streams int `json:"streams"`
}

// Movable lets calls go on through the reloads of p, which may be nil. Call it before any
// handler is registered.
func (s *Server) Movable(p *handover.Process) { s.process = p }

// Reloadable lets commands reload p, unless it is nil, and keeps their connections
// through that. Call it before any handler is registered.
func (s *Server) Reloadable(p *handover.Process) {
	if s.Movable(p); p == nil {
		return
	}
	HandleMovable(s, Reload,
		func(context.Context, None, *link.Stream) error {
			if err := p.Reload(); err != nil {
				return fault.Invalid("cannot reload: %v", err)
			}
			return nil
		},
		func(ctx context.Context, _ None, call *link.Stream) error {
			kept, err := p.Kept(ctx)
			if err != nil {
				return fault.Invalid("cannot reload: %v", err)
			}
			return Send(call, Reloaded{Version: version.String(), Streams: kept})
		})
}

// HandleMovable is like [HandleStream]. If a reload comes before f has answered a call,
// the successor gives the call to resume.
func HandleMovable[Req any](s *Server, op Op, f, resume func(context.Context, Req, *link.Stream) error) {
	kind := "call " + string(op)
	serve := func(f func(context.Context, Req, *link.Stream) error, call *link.Stream, held []byte) {
		var request bytes.Buffer
		answer(call, io.TeeReader(io.MultiReader(bytes.NewReader(held), call), &request), f)
		if call.Unanswered() {
			s.process.Park(kind, &handover.Bridge{Ends: [2]bridge.End{call}, Held: [2][]byte{request.Bytes()}})
		}
	}
	s.handlers[op] = func(call *link.Stream) { serve(f, call, nil) }
	s.process.Adopt(kind, func(b handover.Bridge) error {
		s.tasks.Go(func() { serve(resume, b.Ends[0].(*link.Stream), b.Held[0]) })
		return nil
	})
}

// Joiner returns a function that runs a bridge from a call to a stream. It goes on through
// a reload, if both are on links that do. Kept, if set, then sees it first.
func (s *Server) Joiner(op Op, kept func(handover.Bridge)) func(*handover.Bridge) {
	kind := "joined " + string(op)
	join := func(b *handover.Bridge) { _ = s.process.Join(context.Background(), kind, b) } // both ends have been told
	s.process.Adopt(kind, func(b handover.Bridge) error {
		if kept != nil {
			kept(b)
		}
		s.tasks.Go(func() { join(&b) })
		return nil
	})
	return join
}

// restoreLinks serves the connections that the predecessor had.
func (s *Server) restoreLinks() {
	for _, saved := range handover.Links[None](s.process, socketKind) {
		if conn, err := saved.Conn(); err == nil {
			l, carrier := saved.RestoreLocal(s.linkConfig(conn), conn, s.route)
			s.watch(l, carrier, conn)
		}
	}
}

func (s *Server) saveLink(l *link.Link, conn net.Conn) {
	handover.SaveLink(s.process, socketKind, None{}, l, conn.(*net.UnixConn))
}
