package gateway

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/link/handover"
)

// This file keeps a fleet's idle agents from adding to the pause of the busy ones.
//
// An agent dials as soon as its carrier is closed, and the handshakes of a whole fleet
// would hold up the few agents whose streams are waiting. So a reload passes the sockets
// of idle carriers on. The successor cannot use them, but closes them one by one.
const (
	idleKind = "idle carrier"
	// idleGap suits the default rate of admission.
	idleGap = 2 * time.Millisecond
	// maxIdleSpread is how often an idle agent pings, and so finds out by itself.
	maxIdleSpread = 5 * time.Second
	// maxHeadStart is how long they wait for busy agents, of which some may never come.
	maxHeadStart = time.Second
)

// A carrierSocket is a carrier's own TCP connection.
type carrierSocket interface{ File() (*os.File, error) }

// A savedSocket is read by later releases, by the names of its fields.
type savedSocket struct {
	Agent string
	Heard time.Time
}

// freezeIdle comes first in a reload, while the other links' streams still flow.
func (lt *linkTable) freezeIdle(p *handover.Process) {
	lt.mu.Lock()
	lt.reloading = true
	lt.mu.Unlock()
	lt.idle.passOn(p)
	for l, saved := range lt.describe() {
		state := l.State()
		if state.UserStreams > 0 {
			continue
		}
		if saved.socket != nil && state.Attached {
			if file, err := saved.socket.File(); err == nil { // or its agent only returns sooner
				handover.Attach(p, idleKind, savedSocket{saved.Agent.Name, state.Heard}, file)
			}
		}
		handover.SaveLink(p, linkKind, saved, l, nil)
	}
}

// idleSockets are the predecessor's, by agent.
type idleSockets struct{ files sync.Map }

// adopt returns the task that closes them, in the order of their agents' next pings. It
// first waits for the arrivals of the busy agents.
func (s *idleSockets) adopt(ctx context.Context, p *handover.Process, busy []<-chan struct{}) (task func()) {
	kept := handover.Attachments[savedSocket](p, idleKind)
	slices.SortFunc(kept, func(a, b handover.Attachment[savedSocket]) int { return a.About.Heard.Compare(b.About.Heard) })
	for _, k := range kept {
		s.files.Store(k.About.Agent, k.Files[0])
	}
	return func() {
		headStart, cancel := context.WithTimeout(ctx, maxHeadStart)
		defer cancel()
		for _, arrival := range busy {
			select {
			case <-arrival:
			case <-headStart.Done():
			}
		}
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

// passOn leaves those that are still open to the next successor.
func (s *idleSockets) passOn(p *handover.Process) {
	for agent := range s.files.Range {
		if file, ok := s.files.LoadAndDelete(agent); ok {
			handover.Attach(p, idleKind, savedSocket{Agent: agent.(string)}, file.(*os.File))
		}
	}
}

// release has an agent dial now, unless it has been told already.
func (s *idleSockets) release(agent string) {
	if file, ok := s.files.LoadAndDelete(agent); ok {
		file.(*os.File).Close()
	}
}
