package tlsgate

import (
	"container/list"
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"
)

var errShed = errors.New("shed to make room: too many connections are waiting")

// A room holds the connections that are on their way to Accept. It decides whose
// turn it is to compute, and who gives way when there are too many.
type room struct {
	capacity int

	mu     sync.Mutex
	root   share
	doubts doubts
	shed   uint64
}

// A ticket is one connection's place in the room.
type ticket struct {
	cancel  context.CancelCauseFunc // ends the connection
	granted chan struct{}

	// Guarded by the room's mutex.
	client  *share
	stage   stage
	place   *list.Element // in client.stages[stage]; nil when not in the room
	reply   *list.Element // in client.replies, or nil
	working bool
}

func newRoom(capacity, slots int) *room {
	return &room{capacity: capacity, root: share{slots: slots}}
}

func newTicket(cancel context.CancelCauseFunc) *ticket {
	return &ticket{cancel: cancel, granted: make(chan struct{}, 1)}
}

// enter always finds a place for t, if need be at another's cost.
func (r *room) enter(t *ticket, measured netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.root.waiting >= r.capacity {
		r.shedOne()
	}
	t.client = r.root.child(keyOf(measured), mostOf(r.root.slots)).unclaimed()
	t.place = t.client.stages[greeting].PushBack(t)
	t.client.add(t.tally())
}

// claim counts t under the address in its header, unless its source is in doubt.
func (r *room) claim(t *ticket, claimed netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.place == nil {
		return
	}
	if source := t.client.parent; !r.doubts.has(source.key, time.Now()) {
		t.moveTo(source.child(keyOf(claimed), mostOf(source.slots)))
	}
}

// doubtClaims notes traffic without a header. For a while no claim by that source
// counts, including those already made, which become its oldest connections.
func (r *room) doubtClaims(measured netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doubts.add(keyOf(measured), time.Now())
	source := r.root.children[keyOf(measured)]
	if source == nil {
		return
	}
	for key, client := range source.children {
		if !key.IsValid() {
			continue
		}
		for i := range client.stages {
			for client.stages[i].Len() > 0 {
				t := client.stages[i].Back().Value.(*ticket)
				t.moveTo(source.unclaimed())
				t.client.stages[i].MoveToFront(t.place)
			}
		}
	}
	r.grant()
}

// acquire waits for a slot. It fails only when ctx ends, which shedding t must
// cause.
func (r *room) acquire(ctx context.Context, t *ticket) error {
	r.ask(t)
	select {
	case <-t.granted:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ask puts t in line for a slot.
func (r *room) ask(t *ticket) {
	r.change(t, func() {
		switch {
		case t.place == nil:
		case t.stage == greeting:
			t.advance(queued)
		default:
			t.reply = t.client.replies.PushBack(t)
		}
	})
}

// release gives up t's slot, if it has one.
func (r *room) release(t *ticket) {
	r.change(t, func() { t.working = false })
}

// finish notes that t now waits only for Accept.
func (r *room) finish(t *ticket) {
	r.change(t, func() {
		if t.place != nil {
			t.advance(finished)
		}
	})
}

// leave gives up whatever t has.
func (r *room) leave(t *ticket) {
	r.change(t, func() {
		t.unlist()
		t.working = false
	})
}

// shedSome frees descriptors by shedding an eighth of the room. Of fewer than
// eight it sheds one, and only if the caller insists.
func (r *room) shedSome(insist bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.root.waiting / 8
	if n == 0 && insist {
		n = min(r.root.waiting, 1)
	}
	for range n {
		r.shedOne()
	}
}

// stats returns the part of Stats that the room knows.
func (r *room) stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Stats{Shed: r.shed, Waiting: r.root.waiting}
}

// change applies f to t, and hands out the slots that are then free.
func (r *room) change(t *ticket, f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.recount(f)
	r.grant()
}

func (r *room) grant() {
	for t := r.root.next(); t != nil; t = r.root.next() {
		t.recount(func() {
			if t.stage == queued {
				t.advance(answered)
			}
			t.dropReply()
			t.working = true
		})
		t.granted <- struct{}{} // never blocks: one grant for each ask
	}
}

// shedOne leaves the victim its slot, which is in use until it is released.
func (r *room) shedOne() {
	t := r.root.victim()
	t.recount(t.unlist)
	t.cancel(errShed)
	r.shed++
}

// tally is what t adds to its client's counts.
func (t *ticket) tally() (n tally) {
	if t.place != nil {
		n.waiting = 1
	}
	if t.place != nil && t.stage == queued || t.reply != nil {
		n.queued = 1
	}
	if t.working {
		n.working = 1
	}
	return n
}

// recount applies f to t, and brings the counts up to date.
func (t *ticket) recount(f func()) {
	before := t.tally()
	f()
	if after := t.tally(); after != before {
		t.client.add(after.minus(before))
	}
}

func (t *ticket) advance(to stage) {
	t.client.stages[t.stage].Remove(t.place)
	t.stage, t.place = to, t.client.stages[to].PushBack(t)
}

// moveTo makes t the newest of another client of the same source.
func (t *ticket) moveTo(client *share) {
	from, n := t.client, t.tally()
	t.unlist()
	t.client, t.place = client, client.stages[t.stage].PushBack(t)
	if n.queued > 0 && t.stage != queued {
		t.reply = client.replies.PushBack(t)
	}
	client.add(n) // first, or the source might be left empty and be dropped
	from.add(tally{}.minus(n))
}

func (t *ticket) unlist() {
	if t.place != nil {
		t.client.stages[t.stage].Remove(t.place)
		t.place = nil
	}
	t.dropReply()
}

func (t *ticket) dropReply() {
	if t.reply != nil {
		t.client.replies.Remove(t.reply)
		t.reply = nil
	}
}
