package handover

import (
	"encoding/json"
	"maps"
	"net"
	"slices"
	"syscall"

	"github.com/holdfast/holdfast/internal/link"
)

// NoticeService is the reserved stream that an agent opens to say that it is about to be
// reloaded. Its gateway takes note, and refuses it.
const NoticeService = ".reload"

// SaveLink freezes l for the successor, unless it has ended. About must encode as JSON.
// Conn is nil, or else the connection of a local link.
func SaveLink[T any](p *Process, kind string, about T, l *link.Link, conn syscall.Conn) {
	saved := savedLink{Kind: kind, State: l.Freeze()}
	if saved.State == nil {
		return
	}
	saved.About, _ = json.Marshal(about)
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn != nil {
		saved.Socket = p.keep(conn)
	}
	p.saved[l] = len(p.next.Links)
	p.next.Links = append(p.next.Links, saved)
}

// A Link is one that the predecessor has saved. Restore it at most once, before
// [Process.Settle].
type Link[T any] struct {
	About T
	p     *Process
	index int
}

// A restoredLink has the streams that no bridge has adopted yet.
type restoredLink struct {
	streams map[uint64]*link.Stream
	route   func(*link.Stream)
}

// Links returns the predecessor's links of one kind.
func Links[T any](p *Process, kind string) (links []Link[T]) {
	if p == nil {
		return nil
	}
	for i, saved := range p.past.Links {
		if l := (Link[T]{p: p, index: i}); saved.Kind == kind && json.Unmarshal(saved.About, &l.About) == nil {
			links = append(links, l)
		}
	}
	return links
}

// Restore is [link.Restore]. The streams that the peer has opened, and that nothing was
// done with, will be given to cfg.Incoming again.
func (l Link[T]) Restore(cfg link.Config) *link.Link {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	restored, streams := link.Restore(cfg, l.p.past.Links[l.index].State)
	l.p.restored[l.index] = restoredLink{streams, cfg.Incoming}
	return restored
}

// Streams returns those that were open, once the link has been restored.
func (l Link[T]) Streams() []*link.Stream {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	return slices.Collect(maps.Values(l.p.restored[l.index].streams))
}

// Conn returns the connection of a local link. Call it once.
func (l Link[T]) Conn() (net.Conn, error) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	return take(l.p, l.p.past.Links[l.index].Socket, net.FileConn)
}

// RestoreLocal is like Restore, for a local link. Route takes the place of cfg.Incoming
// for the streams that are given out again.
func (l Link[T]) RestoreLocal(cfg link.Config, conn net.Conn, route func(*link.Stream)) (*link.Link, *link.Carrier) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	restored, carrier, streams := link.RestoreLocal(cfg, l.p.past.Links[l.index].State, conn)
	l.p.restored[l.index] = restoredLink{streams, route}
	return restored, carrier
}
