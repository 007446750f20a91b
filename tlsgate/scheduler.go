package tlsgate

import (
	"container/list"
	"context"
	"errors"
	"net/netip"
	"runtime"
	"sync"
	"time"
)

var errShed = errors.New("shed to make room: too many connections are waiting")

// A scheduler holds the connections that are on their way to Accept. It decides
// whose turn it is to compute, and who gives way when there are too many.
type scheduler struct {
	capacity int

	mu         sync.Mutex
	root       share
	headerless headerless
	shed       uint64
}

// An entry is one connection's place in the scheduler.
type entry struct {
	cancel  context.CancelCauseFunc // ends the connection
	granted chan struct{}

	// Guarded by the scheduler's mutex.
	client  *share
	stage   stage
	place   *list.Element // in client.stages[stage]; nil once it has left or was shed
	reply   *list.Element // in client.replies, or nil
	working bool
}

func newScheduler(capacity, slots int) *scheduler {
	return &scheduler{capacity: capacity, root: share{slots: slots}}
}

func newEntry(cancel context.CancelCauseFunc) *entry {
	return &entry{cancel: cancel, granted: make(chan struct{}, 1)}
}

// enter always finds a place for e, if need be at another's cost.
func (s *scheduler) enter(e *entry, measured netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.root.waiting >= s.capacity {
		s.shedOne()
	}
	e.client = s.root.child(keyOf(measured), mostOf(s.root.slots)).unclaimed()
	e.place = e.client.stages[greeting].PushBack(e)
	e.client.add(e.tally())
}

// claim counts e under the address in its header, unless its source is distrusted.
func (s *scheduler) claim(e *entry, claimed netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.place == nil {
		return
	}
	if source := e.client.parent; !s.headerless.has(source.key, time.Now()) {
		e.moveTo(source.child(keyOf(claimed), mostOf(source.slots)))
	}
}

// distrustClaims notes traffic without a header. For a while no claim by that
// source counts, including those already made, which become its oldest connections.
func (s *scheduler) distrustClaims(measured netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.headerless.add(keyOf(measured), time.Now())
	source := s.root.children[keyOf(measured)]
	if source == nil {
		return
	}
	for key, client := range source.children {
		if !key.IsValid() {
			continue
		}
		for i := range client.stages {
			for client.stages[i].Len() > 0 {
				e := client.stages[i].Back().Value.(*entry)
				e.moveTo(source.unclaimed())
				e.client.stages[i].MoveToFront(e.place)
			}
		}
	}
	s.grant()
}

// acquire waits for a slot. It fails only when ctx ends, which shedding e must
// cause.
func (s *scheduler) acquire(ctx context.Context, e *entry) error {
	s.ask(e)
	select {
	case <-e.granted:
		// Let the accept loop and new arrivals run first. Otherwise a crowd waits in the
		// kernel's queue and the runtime's, in order of arrival, and never in this one.
		runtime.Gosched()
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ask puts e in line for a slot.
func (s *scheduler) ask(e *entry) {
	s.change(e, func() {
		switch {
		case e.place == nil:
		case e.stage == greeting:
			e.advance(queued)
		default:
			e.reply = e.client.replies.PushBack(e)
		}
	})
}

// release gives up e's slot, if it has one.
func (s *scheduler) release(e *entry) {
	s.change(e, func() { e.working = false })
}

// finish notes that e now waits only for Accept.
func (s *scheduler) finish(e *entry) {
	s.change(e, func() {
		if e.place != nil {
			e.advance(finished)
		}
	})
}

// leave gives up whatever e has.
func (s *scheduler) leave(e *entry) {
	s.change(e, func() {
		e.unlist()
		e.working = false
	})
}

// shedSome frees descriptors by shedding an eighth of the connections. Of fewer
// than eight it sheds one, and only if the caller insists.
func (s *scheduler) shedSome(insist bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.root.waiting / 8
	if n == 0 && insist {
		n = min(s.root.waiting, 1)
	}
	for range n {
		s.shedOne()
	}
}

// stats returns the part of Stats that the scheduler knows.
func (s *scheduler) stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Shed: s.shed, Waiting: s.root.waiting}
}

// change applies f to e, and hands out the slots that are then free.
func (s *scheduler) change(e *entry, f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.recount(f)
	s.grant()
}

func (s *scheduler) grant() {
	for e := s.root.next(); e != nil; e = s.root.next() {
		e.recount(func() {
			if e.stage == queued {
				e.advance(answered)
			}
			e.dropReply()
			e.working = true
		})
		e.granted <- struct{}{} // never blocks: one grant for each ask
	}
}

// shedOne leaves the victim its slot, which is in use until it is released.
func (s *scheduler) shedOne() {
	e := s.root.victim()
	e.recount(e.unlist)
	e.cancel(errShed)
	s.shed++
}

// tally is what e adds to its client's counts.
func (e *entry) tally() (n tally) {
	if e.place != nil {
		n.waiting = 1
	}
	if e.place != nil && e.stage == queued || e.reply != nil {
		n.queued = 1
	}
	if e.working {
		n.working = 1
	}
	return n
}

// recount applies f to e, and brings the counts up to date.
func (e *entry) recount(f func()) {
	before := e.tally()
	f()
	if after := e.tally(); after != before {
		e.client.add(after.minus(before))
	}
}

func (e *entry) advance(to stage) {
	e.client.stages[e.stage].Remove(e.place)
	e.stage, e.place = to, e.client.stages[to].PushBack(e)
}

// moveTo makes e the newest of another client of the same source.
func (e *entry) moveTo(client *share) {
	from, n := e.client, e.tally()
	e.unlist()
	e.client, e.place = client, client.stages[e.stage].PushBack(e)
	if n.queued > 0 && e.stage != queued {
		e.reply = client.replies.PushBack(e)
	}
	client.add(n) // first, or the source might be left empty and be dropped
	from.add(tally{}.minus(n))
}

func (e *entry) unlist() {
	if e.place != nil {
		e.client.stages[e.stage].Remove(e.place)
		e.place = nil
	}
	e.dropReply()
}

func (e *entry) dropReply() {
	if e.reply != nil {
		e.client.replies.Remove(e.reply)
		e.reply = nil
	}
}
