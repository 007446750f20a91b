package mailbox

import (
	"context"
	"net"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
)

// Attach carries a peer's messages over l, for as long as l lasts. It does not block.
func (b *Mailbox) Attach(agent string, l *link.Link) {
	context.AfterFunc(l.Context(), b.Connect(agent, func(ctx context.Context) (net.Conn, error) {
		s, err := l.Open(ctx, Service)
		if err != nil {
			return nil, err
		}
		return s, nil
	}))
}

// ServeStream is [Mailbox.Serve] for a stream that has yet to be accepted.
func (b *Mailbox) ServeStream(s *link.Stream) {
	from, _ := holdfast.PeerOf(s.RemoteAddr()) // a gateway has no name
	s.Accept()
	b.Serve(s.Context(), from, s)
}
