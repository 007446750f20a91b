package gateway

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// An agent dials as soon as its carrier is closed, and the handshakes of a whole fleet
// would hold up the few agents whose streams are waiting. So a reload passes the sockets
// of idle carriers on. The successor cannot use them, but closes them one by one.
const (
	idleKind = "idle carrier"
	// idleGap suits the default rate of admission.
	idleGap = 2 * time.Millisecond
	// maxIdleSpread is how often an idle agent pings, and so finds out by itself.
	maxIdleSpread = 5 * time.Second
)

// A carrierSocket is a carrier's own TCP connection.
type carrierSocket interface{ File() (*os.File, error) }

// A savedSocket is read by later releases, by the names of its fields.
type savedSocket struct {
	Agent string
	Heard time.Time
}

// keepIfIdle comes before l is frozen. An agent whose socket is not kept only returns sooner.
func keepIfIdle(p *handover.Process, agent string, l *link.Link, socket carrierSocket) {
	if state := l.State(); socket != nil && state.Attached && state.UserStreams == 0 {
		if file, err := socket.File(); err == nil {
			handover.Attach(p, idleKind, savedSocket{agent, state.Heard}, file)
		}
	}
}

// idleSockets are the predecessor's, by agent.
type idleSockets struct{ files sync.Map }

// adopt returns the task that closes them, in the order of their agents' next pings.
func (s *idleSockets) adopt(ctx context.Context, p *handover.Process) (task func()) {
	kept := handover.Attachments[savedSocket](p, idleKind)
	slices.SortFunc(kept, func(a, b handover.Attachment[savedSocket]) int { return a.About.Heard.Compare(b.About.Heard) })
	for _, k := range kept {
		s.files.Store(k.About.Agent, k.Files[0])
	}
	return func() {
		next := time.Now()
		for _, k := range kept {
			next = next.Add(min(idleGap, maxIdleSpread/time.Duration(len(kept))))
			select {
			case <-time.After(time.Until(next)):
			case <-ctx.Done():
			}
			s.release(k.About.Agent)
		}
	}
}

// release has an agent dial now, unless it has been told already.
func (s *idleSockets) release(agent string) {
	if file, ok := s.files.LoadAndDelete(agent); ok {
		file.(*os.File).Close()
	}
}
