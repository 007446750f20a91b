package link

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/wire"
)

// ErrHandedOver is how a link and its streams end in the process that has frozen them.
var ErrHandedOver error = &holdfast.Error{Reason: holdfast.Shutdown, Detail: "the daemon is being reloaded"}

// A Snapshot is all that another process needs to carry a link on. It must be restored
// at most once, since a second link would give the same positions to other frames.
// Later releases read it by the names of its fields.
type Snapshot struct {
	Grace, RTT         time.Duration
	Generation         uint64
	NextID, NextPeerID uint64
	Pause, PeerPause   holdfast.Pause `json:",omitzero"`

	Received, Acked uint64           `json:",omitzero"`
	Log, Urgent     [][]byte         `json:",omitzero"`
	Streams         []streamSnapshot `json:",omitzero"`

	// A local link keeps its carrier. Sent is the position up to which the log was
	// written to that, and Partial is what was read of its next frame.
	Sent    uint64 `json:",omitzero"`
	Partial []byte `json:",omitzero"`
}

type streamSnapshot struct {
	ID              uint64
	Service, Opener string
	Start           time.Time
	Remote          *holdfast.Peer

	Accepted, Closed, GotFin, SentFin bool
	Failure                           *holdfast.Error
	Written, Arrived                  int64

	In, Out          [][]byte
	InOffset, Credit int

	Base, Size, Allowed, Consumed, Overdraft int // of the window
}

// Freeze ends the link here, while to the peer it has only lost its
// carrier. From that moment no stream gives or takes a byte: all fail with
// [ErrHandedOver]. The connection of a local link is left open, for [RestoreLocal].
// Freeze returns nil if the link has ended.
func (l *Link) Freeze() *Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	var partial []byte
	if l.local && !l.cfg.Channel && l.err == nil {
		partial = l.carrier.halt()
	}
	if l.err != nil {
		return nil
	}
	snap := &Snapshot{
		Grace: l.cfg.Grace, RTT: l.rtt, Generation: l.generation, NextID: l.nextID, NextPeerID: l.nextPeerID,
		Pause: l.pause, PeerPause: l.peerPause,
		Received: l.received, Acked: l.log.acked, Log: l.log.frames.save(), Urgent: l.urgent.save(), Sent: l.log.sent, Partial: partial,
	}
	for _, id := range slices.Sorted(maps.Keys(l.streams)) {
		s := l.streams[id]
		snap.Streams = append(snap.Streams, s.save())
		// What is unread, and how it ends, is now for the successor to tell.
		s.in.clear()
		s.gotFin, s.err = false, nil
	}
	if l.cfg.Channel && l.cfg.Side == AgentSide && l.carrier != nil {
		l.carrier.promiseSuccessor()
	}
	l.cfg.Report = nil
	l.end(ErrHandedOver, false)
	return snap
}

// halt stops a local carrier's loops, and returns what was read of an unfinished frame.
// A peer that does not take the rest of a batch loses the link.
func (c *Carrier) halt() (partial []byte) {
	c.halting = true
	_ = c.conn.SetReadDeadline(time.Now()) // a closed conn ends the link
	_ = c.conn.SetWriteDeadline(time.Now().Add(maxStall))
	for c.err == nil && (!c.halted || c.writing) {
		c.link.drained.Wait()
	}
	return c.partial
}

func (s *Stream) save() streamSnapshot {
	w := &s.window
	snap := streamSnapshot{
		ID: s.id, Service: s.service, Opener: s.opener, Start: s.start, Remote: peerAt(s.remote),
		Accepted: s.accepted, Closed: s.closed, GotFin: s.gotFin, SentFin: s.sentFin, Written: s.written, Arrived: s.arrived,
		In: s.in.save(), Out: s.out.save(), InOffset: s.inOffset, Credit: s.credit,
		Base: w.base, Size: w.size, Allowed: w.allowed, Consumed: w.consumed, Overdraft: w.overdraft,
	}
	if s.err != nil {
		f := wire.FailureOf(s.err)
		snap.Failure = &holdfast.Error{Reason: cmp.Or(holdfast.Reason(f.Reason), holdfast.Reset), Detail: f.Detail}
	}
	return snap
}

// Restore returns a frozen link, waiting for its next carrier, and the streams that the
// application had not closed, by their IDs. It must now close or abort each of those.
// The link keeps the grace that its peer was told, and all that it has drawn on
// budgets, even if those have shrunk.
func Restore(cfg Config, snap *Snapshot) (*Link, map[uint64]*Stream) {
	cfg.Grace = snap.Grace
	l := New(cfg)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.startExpiry(nil)
	return l, l.restore(snap)
}

// RestoreLocal is [Restore] for a [Local] link, on the connection that it had.
func RestoreLocal(cfg Config, snap *Snapshot, conn net.Conn) (*Link, *Carrier, map[uint64]*Stream) {
	l, c := Local(cfg, resumedConn{conn, io.MultiReader(bytes.NewReader(snap.Partial), conn)})
	l.mu.Lock()
	defer l.mu.Unlock()
	open := l.restore(snap)
	for l.log.sent < snap.Sent {
		l.log.next().release()
	}
	c.sendAck = true
	c.wake()
	return l, c, open
}

type resumedConn struct {
	net.Conn
	from io.Reader
}

func (c resumedConn) Read(p []byte) (int, error) { return c.from.Read(p) }

func (l *Link) restore(snap *Snapshot) map[uint64]*Stream {
	l.rtt, l.generation = snap.RTT, snap.Generation
	l.nextID, l.nextPeerID, l.received = snap.NextID, snap.NextPeerID, snap.Received
	l.pause, l.peerPause = snap.Pause, snap.PeerPause
	l.urgent.load(snap.Urgent)
	l.log.frames.load(snap.Log)
	l.log.acked, l.log.sent, l.log.cursor = snap.Acked, snap.Acked, l.log.frames.head
	l.log.memory.give(-overBase(l.log.frames.size))

	open := map[uint64]*Stream{}
	for _, saved := range snap.Streams {
		s := l.newStream(saved.ID, saved.Service, saved.Opener)
		if s.restore(saved); !s.closed {
			open[s.id] = s
		}
	}
	return open
}

func (s *Stream) restore(snap streamSnapshot) {
	l, w := s.link, &s.window
	if s.start = snap.Start; snap.Remote != nil {
		s.remote = snap.Remote.Addr()
	}
	s.accepted, s.closed, s.gotFin, s.sentFin = snap.Accepted, snap.Closed, snap.GotFin, snap.SentFin
	s.written, s.arrived, s.inOffset, s.credit = snap.Written, snap.Arrived, snap.InOffset, snap.Credit
	s.in.load(snap.In)
	if s.out.load(snap.Out); s.out.len > 0 {
		l.schedule(s)
	}
	if snap.Failure != nil {
		if s.err = snap.Failure; !s.finished() {
			s.cancel(s.err)
		}
	}

	if l.isOurs(s.id) {
		s.cap.ours++
	} else {
		s.cap.theirs++
		s.cap.shared.give(-1)
	}
	w.base, w.size, w.allowed, w.consumed, w.overdraft = snap.Base, snap.Size, snap.Allowed, snap.Consumed, snap.Overdraft
	l.growth.charge(w.grown())
	l.overdraft.charge(w.overdraft)
	if w.grown() > 0 {
		s.watchIdle()
	}
}

// charge draws n, whether or not there is that much.
func (q *quota) charge(n int) {
	q.used += n
	q.shared.give(-n)
}

// Place returns the link of s, and its ID there.
func (s *Stream) Place() (*Link, uint64) { return s.link, s.id }

// Unanswered reports whether the peer has opened s, and has been sent no byte of it
// and no end.
func (s *Stream) Unanswered() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return !s.link.isOurs(s.id) && s.written == 0 && !s.sentFin
}

// Unread reports whether all that has arrived is still there to be read.
func (s *Stream) Unread() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.arrived == int64(s.window.buffered())
}

func (q *queue) save() (frames [][]byte) {
	for f := q.head; f != nil; f = f.next {
		frames = append(frames, bytes.Clone(f.b))
	}
	return frames
}

func (q *queue) load(frames [][]byte) {
	for _, b := range frames {
		f := newFrame(len(b))
		f.b = append(f.b, b...)
		q.push(f)
	}
}

func peerAt(addr net.Addr) *holdfast.Peer {
	if peer, ok := holdfast.PeerOf(addr); ok {
		return &peer
	}
	return nil
}
