package agent

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/link"
)

// A ledger is what has happened in a storm.
type ledger struct {
	streams, excused, repeats, interrupted atomic.Int64
	reloads, kept                          atomic.Int64
	owners                                 sync.Map // a gateway's *station by an agent's *link.Link, where known

	mu      sync.Mutex
	events  []string
	letters map[queue][]*letter
	leaders map[*process]context.Context
}

func (l *ledger) tell(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, clock(time.Now())+" "+fmt.Sprintf(format, args...))
}

func (l *ledger) story() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.events, "\n")
}

func (l *ledger) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := 0
	for _, letters := range l.letters {
		messages += len(letters)
	}
	return fmt.Sprintf("%d faults; %d streams whole and %d ended by one; %d reloads kept %d; %d messages, %d repeats, %d interrupted",
		len(l.events)-stormRounds, l.streams.Load(), l.excused.Load(), l.reloads.Load(), l.kept.Load(), messages, l.repeats.Load(), l.interrupted.Load())
}

// owner returns nil if no stream has shown which gateway has the link.
func (l *ledger) owner(of *link.Link) *station {
	known, _ := l.owners.Load(of)
	owner, _ := known.(*station)
	return owner
}

// leader returns a process that believes that it has the lease, or nil.
func (l *ledger) leader() *process {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, lease := range l.leaders {
		if !p.dead.Load() && lease.Err() == nil {
			return p
		}
	}
	return nil
}

// lead stands for the work that one gateway does for all.
func (p *process) lead(lease context.Context) {
	l := &p.storm.ledger
	if other := l.leader(); other != nil && !p.dead.Load() && lease.Err() == nil {
		p.storm.fail("%s and %s both have the lease", other.name, p.name)
	}
	l.mu.Lock()
	if l.leaders == nil {
		l.leaders = map[*process]context.Context{}
	}
	l.leaders[p] = lease
	l.mu.Unlock()
	<-lease.Done()
}
