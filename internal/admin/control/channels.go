package control

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/wire"
)

var errNoChannel = &holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: this process does not have it"}

// Channels are the server's ends of what [OpenChannel] opens. The zero value is ready for use.
type Channels struct {
	mu     sync.Mutex
	links  map[channelKey]*link.Link
	frozen bool
}

// A channelKey keeps a channel to whoever opened it. Later releases read it by the names
// of its fields.
type channelKey struct {
	Owner string
	ID    channelID
}

// A NewLink makes a channel's link, which the caller must close in the end.
type NewLink func(link.Config) *link.Link

// Serve runs a connection that the caller has authenticated as owner's, until it ends.
// If its channel is new, Serve calls begin, which must not block. The end of ctx cuts
// off a client that has yet to name its channel.
func (t *Channels) Serve(ctx context.Context, owner string, conn net.Conn, begin func(NewLink)) {
	key, attach := channelKey{Owner: owner}, new(wire.Attach)
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	inTime := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) }) // a closed conn needs no waking
	_, err := io.ReadFull(conn, key.ID[:])
	if err == nil {
		err = wire.Read(conn, wire.TypeAttach, attach)
	}
	if !inTime() || err != nil {
		conn.Close()
		return
	}

	l, err := t.find(key, attach, begin)
	var carrier *link.Carrier
	if err == nil {
		carrier, err = l.Answer(link.Path{Conn: conn, Remote: conn.RemoteAddr()}, attach)
	}
	if err != nil {
		link.Refuse(conn, err)
		return
	}
	_ = carrier.Run() // its calls learn why it ended
}

func (t *Channels) find(key channelKey, attach *wire.Attach, begin func(NewLink)) (*link.Link, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen {
		return nil, link.ErrHandedOver
	}
	if t.links[key] == nil && attach.Generation == 1 {
		begin(t.adding(key, link.New))
	}
	if l := t.links[key]; l != nil {
		return l, nil
	}
	return nil, errNoChannel
}

// adding returns a NewLink that needs the mutex.
func (t *Channels) adding(key channelKey, create NewLink) NewLink {
	return func(cfg link.Config) *link.Link {
		cfg.Side, cfg.Channel, cfg.Grace = link.GatewaySide, true, channelGrace
		l := create(cfg)
		if t.links == nil {
			t.links = map[channelKey]*link.Link{}
		}
		t.links[key] = l
		context.AfterFunc(l.Context(), func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.links, key)
		})
		return l
	}
}

// KeepThrough carries the channels through the reloads of p, which may be nil. It calls resume
// for each of the predecessor's. One whose link that does not make has its streams reset.
func (t *Channels) KeepThrough(p *handover.Process, kind string, resume func(owner string, create NewLink)) {
	p.OnFreeze(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.frozen = true
		for key, l := range t.links {
			handover.SaveLink(p, kind, key, l, nil)
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, saved := range handover.Links[channelKey](p, kind) {
		resume(saved.About.Owner, t.adding(saved.About, saved.Restore))
	}
}

// ServeChannel is like [Server.Serve], for a connection from [OpenChannel].
func (s *Server) ServeChannel(conn net.Conn) {
	s.tasks.Go(func() { s.channels.Serve(s.ctx, "", conn, s.beginChannel) })
}

// KeepChannels carries the server's channels and their movable calls through reloads.
// Call it once, after [Server.Movable] and before the first connection is served.
func (s *Server) KeepChannels(kind string) {
	s.channels.KeepThrough(s.process, kind, func(_ string, create NewLink) { s.beginChannel(create) })
}

func (s *Server) beginChannel(create NewLink) {
	l := create(link.Config{Incoming: s.route, PeerReloads: true})
	s.tasks.Go(func() { s.await(l, nil) })
}
