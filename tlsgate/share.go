package tlsgate

import (
	"container/heap"
	"container/list"
	"net/netip"
)

// A stage is how far a connection has got. Under pressure the most crowded stage
// gives way, so a flood of one kind does not push out those who are past it.
type stage int

const (
	greeting stage = iota // its hello is not whole yet
	queued                // its hello needs a slot
	answered              // its hello has had a slot
	finished              // it waits for Accept
	stageCount
)

// A tally counts connections. A shed one is no longer waiting, but may still be
// working.
type tally struct{ waiting, queued, working int }

func (a tally) minus(b tally) tally {
	return tally{a.waiting - b.waiting, a.queued - b.queued, a.working - b.working}
}

// A share is a node in the tree that divides slots and places. Under the root are
// the measured sources, and under each of those its clients: the addresses that
// it claimed, and the zero address for connections with no claim that counts.
// Connections are in the clients. A share exists only while it has any.
type share struct {
	parent *share
	key    netip.Addr
	born   uint64 // order of creation among its siblings
	slots  int    // the most that may be working
	tally

	children map[netip.Addr]*share
	births   uint64
	largest  byWeight  // the children
	turns    list.List // of *share: the children that have any queued
	rank     int       // index in the parent's largest
	turn     *list.Element

	stages  [stageCount]list.List // of *entry, oldest first
	replies list.List             // of *entry: answered, and in need of a slot again
}

// keyOf returns the address by which addr is counted. One IPv6 host commonly has
// a whole /64.
func keyOf(addr netip.Addr) netip.Addr {
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}

// mostOf is how many of n slots one address may hold: enough to leave some for
// others, if there are any to leave.
func mostOf(n int) int { return max(n-max(n/4, 1), 1) }

// child returns the share for key, which it creates with so many slots if need
// be. The caller must add to it.
func (s *share) child(key netip.Addr, slots int) *share {
	c := s.children[key]
	if c == nil {
		if s.children == nil {
			s.children = map[netip.Addr]*share{}
		}
		s.births++
		c = &share{parent: s, key: key, born: s.births, slots: slots}
		s.children[key] = c
		heap.Push(&s.largest, c)
	}
	return c
}

// unclaimed returns the client of source s that has no address of its own.
func (s *share) unclaimed() *share { return s.child(netip.Addr{}, s.slots) }

// isProxysOwn reports whether s has the connections that a source made for no client, such
// as its health checks, or whose headers are unread. If the checks failed in a crowd, the proxy
// would reset the clients that are connected, and they would join the crowd.
func (s *share) isProxysOwn() bool { return !s.key.IsValid() && s.parent.parent != nil }

// sparedOwn is how many connections of its own a proxy may have before they count against it.
const sparedOwn = 4

// weight orders siblings by who should give way.
func (s *share) weight() int {
	if s.isProxysOwn() && s.waiting <= sparedOwn {
		return min(s.waiting, 1) // less than any client's, unless that has nobody to lose
	}
	return 2 * s.waiting
}

// add changes the counts of s and its ancestors, and their places in the tree.
func (s *share) add(d tally) {
	s.waiting += d.waiting
	s.queued += d.queued
	s.working += d.working
	p := s.parent
	if p == nil {
		return
	}
	switch {
	case s.queued > 0 && s.turn == nil:
		s.turn = p.turns.PushBack(s)
	case s.queued == 0 && s.turn != nil:
		p.turns.Remove(s.turn)
		s.turn = nil
	}
	if s.tally == (tally{}) {
		heap.Remove(&p.largest, s.rank)
		delete(p.children, s.key)
	} else {
		heap.Fix(&p.largest, s.rank)
	}
	p.add(d)
}

// next returns who should have a free slot, or nil. Shares take turns, but a
// proxy's own goes before its clients'. Within a client, work begun comes first
// and then the newest hello: if the queue is long, it is the one whose sender is
// most likely still to be listening, and a burst delays nobody who comes after it.
func (s *share) next() *entry {
	if s.working >= s.slots {
		return nil
	}
	if e := s.replies.Front(); e != nil {
		return e.Value.(*entry)
	}
	if e := s.stages[queued].Back(); e != nil {
		return e.Value.(*entry)
	}
	if own := s.children[netip.Addr{}]; own != nil && own.isProxysOwn() {
		if t := own.next(); t != nil {
			return t
		}
	}
	for e := s.turns.Front(); e != nil; e = e.Next() {
		if t := e.Value.(*share).next(); t != nil {
			s.turns.MoveToBack(e)
			return t
		}
	}
	return nil
}

// victim returns who should give way: the oldest in the most crowded stage of
// the largest client of the largest source. Someone must be waiting in s.
func (s *share) victim() *entry {
	if len(s.largest) > 0 {
		return s.largest[0].victim()
	}
	crowded := &s.stages[greeting]
	for i := range s.stages {
		if s.stages[i].Len() > crowded.Len() {
			crowded = &s.stages[i]
		}
	}
	return crowded.Front().Value.(*entry)
}

// byWeight is a heap with the heaviest share on top, and of equals the oldest.
type byWeight []*share

func (h byWeight) Len() int { return len(h) }

func (h byWeight) Less(i, j int) bool {
	if a, b := h[i].weight(), h[j].weight(); a != b {
		return a > b
	}
	return h[i].born < h[j].born
}

func (h byWeight) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].rank, h[j].rank = i, j
}

func (h *byWeight) Push(x any) {
	s := x.(*share)
	s.rank = len(*h)
	*h = append(*h, s)
}

func (h *byWeight) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}
