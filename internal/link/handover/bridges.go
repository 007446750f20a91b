package handover

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/version"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
)

var (
	errNotMoved = &holdfast.Error{Reason: holdfast.Reset, Detail: "the daemon was reloaded, and could not take the stream along"}
	// ErrDropped resets a stream that the successor's settings do not provide for.
	ErrDropped error = &holdfast.Error{Reason: holdfast.Reset, Detail: "the daemon was reloaded, and its settings no longer allow the stream"}
)

// A Bridge is what the predecessor has parked under a kind: two ends that were joined,
// or one that was waiting for the other, which is then nil.
type Bridge = bridge.Bridge

// Join is like [bridge.JoinContext]. At a reload it returns nil, having parked b for
// whoever adopts that kind, or having reset both ends if one of them cannot move.
func (p *Process) Join(ctx context.Context, kind string, b *Bridge) error {
	err := b.Run(ctx, p.Frozen())
	if !errors.Is(err, bridge.ErrHalted) {
		return err
	}
	if !p.Park(kind, b) {
		b.Abort(errNotMoved)
	}
	return nil
}

// Park leaves b to the successor, and reports whether it could. It cannot unless the
// process is leaving, and each end is a plain socket or a stream of a saved link.
func (p *Process) Park(kind string, b *Bridge) bool {
	if !p.Leaving() {
		return false
	}
	<-p.frozen
	p.mu.Lock()
	defer p.mu.Unlock()
	saved, sockets := savedBridge{Kind: kind, Notes: b.Notes}, len(p.sockets)
	for i, end := range b.Ends {
		if end == nil {
			break
		}
		e, ok := p.saveEnd(end)
		if !ok {
			p.sockets = p.sockets[:sockets]
			return false
		}
		e.Held = b.Held[i]
		saved.Ends = append(saved.Ends, e)
	}
	p.next.Bridges = append(p.next.Bridges, saved)
	return true
}

func (p *Process) saveEnd(end bridge.End) (e savedEnd, ok bool) {
	switch conn := bridge.ConnOf(end).(type) {
	case *link.Stream:
		l, id := conn.Place()
		index, ok := p.saved[l]
		return savedEnd{Link: index, Stream: id}, ok
	case syscall.Conn:
		return savedEnd{Socket: p.keep(conn)}, true
	}
	return e, false
}

// Adopt has [Process.Settle] call adopt, which must not block, with each bridge of a
// kind. If it fails, the bridge is reset.
func (p *Process) Adopt(kind string, adopt func(Bridge) error) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.adopters[kind] = adopt
	}
}

// Settle is called once, when the daemon's parts have restored their links and said
// what they adopt. It ends whatever else the predecessor has left.
func (p *Process) Settle(log *slog.Logger) {
	for _, saved := range p.past.Bridges {
		b, adopt := p.reopen(saved)
		if err := adopt(b); err != nil {
			b.Abort(err)
		} else if b.Ends[1] != nil {
			p.kept++
		}
	}
	for _, l := range p.restored {
		for _, s := range l.streams {
			if s.Unanswered() && s.Unread() {
				l.route(s)
			} else {
				s.Abort(errNotMoved)
			}
		}
	}
	p.dropListeners()
	for _, file := range p.files {
		if file != nil {
			file.Close()
		}
	}
	p.past.Links, p.past.Bridges, p.past.Attachments, p.past.Values, p.files, p.restored = nil, nil, nil, nil, nil, nil
	if p.log = log; p.failure != nil {
		log.Error("cannot reload, so the old process goes on", "error", p.failure, "streams", p.kept)
	} else if p.Reloaded() {
		log.Info("reloaded", "version", version.String(), "streams", p.kept)
	}
	close(p.settled)
}

// reopen returns the ends that are still there, and who decides on them.
func (p *Process) reopen(saved savedBridge) (b Bridge, adopt func(Bridge) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if adopt = p.adopters[saved.Kind]; adopt == nil {
		adopt = func(Bridge) error { return ErrDropped }
	}
	b.Notes = saved.Notes
	for i, e := range saved.Ends {
		streams := p.restored[e.Link].streams
		if s := streams[e.Stream]; s != nil {
			b.Ends[i] = s
			delete(streams, e.Stream)
		} else if e.Stream == 0 {
			if conn, err := take(p, e.Socket, net.FileConn); err == nil {
				b.Ends[i] = bridge.Of(conn)
			}
		}
		if b.Held[i] = e.Held; b.Ends[i] == nil {
			adopt = func(Bridge) error { return errNotMoved }
		}
	}
	return b, adopt
}

// Forward starts [bridge.Forward] in tasks, for clients that are carried on through a
// reload if the successor forwards under the same name.
func (p *Process) Forward(ctx context.Context, tasks *sync.WaitGroup, name string, ln net.Listener, log *slog.Logger, open func(context.Context) (net.Conn, error)) {
	kind := "forward " + name
	carry := func(b *Bridge) {
		var err error
		if b.Ends[1] == nil {
			b.Ends[1], err = bridge.OpenFor(ctx, b.Ends[0], open)
		}
		if err == nil {
			if err := p.Join(ctx, kind, b); err != nil {
				log.Debug("stream failed", "reason", holdfast.ReasonOf(err), "error", err)
			}
		} else if !p.Park(kind, b) {
			log.Warn("cannot open a stream", "reason", holdfast.ReasonOf(err), "error", err)
			b.Abort(err)
		}
	}
	p.Adopt(kind, func(b Bridge) error {
		tasks.Go(func() { carry(&b) })
		return nil
	})
	tasks.Go(func() {
		bridge.Serve(ctx, ln, log, func(conn net.Conn) { carry(&Bridge{Ends: [2]bridge.End{bridge.Of(conn)}}) })
	})
}
