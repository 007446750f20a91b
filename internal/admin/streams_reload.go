package admin

import (
	"context"

	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/proxy"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// Names in a snapshot.
const (
	tunnelKind     = "tunnel"
	tunnelCallKind = "tunnel's call"
	keyNote        = "key" // its hash
)

func (by Caller) notes() map[string]string {
	if by.session == nil {
		return nil
	}
	return map[string]string{keyNote: by.Key.Hash}
}

// KeepStreams carries the streams that come by HTTP through the reloads of p, which may
// be nil. Call it once the keys are loaded, and before the first request.
func (s *Service) KeepStreams(p *handover.Process) {
	s.hijacked.process = p
	s.hijacked.tunnels.KeepThrough(p, tunnelKind, func(hash string, create control.NewLink) {
		if by, err := s.Resume(s.hijacked.ctx, hash, ""); err == nil {
			s.beginTunnel(by, create)
		}
	})
	s.adopt(tunnelCallKind, func(_ context.Context, by Caller, b *handover.Bridge) {
		if b.Ends[1] == nil {
			s.serveCall(by, b.Ends[0].(*link.Stream), b.Held[0])
		} else {
			s.joinInTunnel(b)
		}
	})
	s.adopt(proxy.Kind, func(ctx context.Context, by Caller, b *handover.Bridge) { s.proxyFor(by).Resume(ctx, b) })
}

// adopt has resume run each bridge of a kind whose key still works, with a context that
// ends with that key. The stream counts against the key's share again.
func (s *Service) adopt(kind string, resume func(context.Context, Caller, *handover.Bridge)) {
	s.hijacked.process.Adopt(kind, func(b handover.Bridge) error {
		by, err := s.Resume(s.hijacked.ctx, b.Notes[keyNote], "")
		if err != nil {
			return err
		}
		if stream, open := b.Ends[1].(*link.Stream); open {
			by.answerFor(stream)
		}
		ctx, cancel := by.During(context.Background())
		_ = by.session.linger(ctx) // it had room before
		s.hijacked.handlers.Go(func() {
			defer cancel()
			resume(ctx, by, &b)
		})
		return nil
	})
}
