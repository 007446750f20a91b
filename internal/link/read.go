package link

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/wire"
)

// readLoop returns an error when the carrier fails or is retired. It returns nil when
// the carrier is parked. A frame has no effect until all of it has arrived, so a
// carrier may be cut at any byte.
func (c *Carrier) readLoop() error {
	for {
		if n, err := c.readFull(c.header[:]); err != nil {
			c.partial = c.header[:n]
			return err
		}
		h, err := wire.ParseHeader(c.header)
		if err != nil {
			return err
		}
		f := newFrame(h.Length)
		f.b = f.b[:h.Length]
		if n, err := c.readFull(f.b); err != nil {
			c.partial = append(c.header[:], f.b[:n]...)
			return err
		}
		interactive := h.Type == wire.TypeData && c.in.detect(binary.BigEndian.Uint64(f.b), f)
		opened, rest, err := c.receive(h.Type, f)
		if err != nil {
			return err
		}
		if h.Type == wire.TypePing && c.park() {
			return nil
		}
		if opened != nil {
			c.link.cfg.Incoming(opened)
		}
		if rest > 0 {
			time.Sleep(rest) // which slows this peer alone
		}
		if interactive || opened != nil {
			yield()
		}
	}
}

func (c *Carrier) readFull(p []byte) (int, error) {
	peeked := copy(p, c.peeked)
	c.peeked = c.peeked[peeked:]
	n, err := io.ReadFull(c.conn, p[peeked:])
	return peeked + n, err
}

// receive acts on one frame. For an OPEN it returns the new stream, unless that
// was refused, and how long it is until the peer may open another.
func (c *Carrier) receive(t wire.Type, f *frame) (opened *Stream, rest time.Duration, err error) {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	defer f.release()
	if c.err != nil {
		return nil, 0, c.err
	}
	c.midFrame = false
	switch {
	case !c.attached && t != wire.TypeAttach && t != wire.TypeGoAway:
		err = wire.Violation("%v frame before ATTACH", t)
	case t.Counted():
		c.count(len(f.b))
		opened, err = l.onStreamFrame(t, f)
	default:
		err = c.onCarrierFrame(t, f.b)
	}
	if t == wire.TypeOpen && l.cfg.OpenGap > 0 {
		now := time.Now()
		l.opens.Spend(now)
		rest = l.opens.Next().Sub(now)
	}
	if opened != nil && l.cfg.Opened != nil && !Reserved(opened.service) {
		rest = max(rest, l.cfg.Opened())
	}
	c.watch()
	return opened, rest, err
}

func (c *Carrier) count(size int) {
	if active := c.link.cfg.Active; active != nil {
		active()
	}
	c.link.received++
	c.pulse.traffic()
	if c.ackBytes += size; c.ackBytes >= ackEvery {
		c.sendAck = true
		c.wake()
	} else {
		c.ackSoon()
	}
}

// onCarrierFrame skips the types that it does not know.
func (c *Carrier) onCarrierFrame(t wire.Type, payload []byte) error {
	l := c.link
	switch t {
	case wire.TypeAck:
		if err := l.log.ack(binary.BigEndian.Uint64(payload)); err != nil {
			return err
		}
		if l.hasQueued() {
			c.wake() // the log may have been full
		}
		l.drained.Broadcast()
	case wire.TypePing:
		c.onPing(payload)
	case wire.TypePong:
		c.onPong()
	case wire.TypeAttach:
		return c.onAttach(payload)
	case wire.TypeGoAway:
		return c.onGoAway(payload)
	case wire.TypeAdvice, wire.TypeSightings:
		c.notes.receive(t, payload)
	case wire.TypeHello, wire.TypeEnrol, wire.TypeEnrolled:
		return wire.Violation("%v frame on an attached carrier", t)
	}
	return nil
}

func (c *Carrier) onAttach(payload []byte) error {
	var answer wire.Attach
	if err := wire.Unmarshal(wire.TypeAttach, payload, &answer); err != nil {
		return err
	}
	if c.attached || answer.Generation != c.link.generation {
		return wire.Violation("unexpected ATTACH frame for generation %d", answer.Generation)
	}
	if err := c.link.log.rewind(answer.Received); err != nil {
		return err
	}
	c.confirm()
	return nil
}

// onGoAway ends the link, or only the carrier if it comes in place of ATTACH.
func (c *Carrier) onGoAway(payload []byte) error {
	why, err := wire.ParseFailure(wire.TypeGoAway, payload)
	if err != nil {
		return err
	}
	if c.attached && !c.link.awaitsSuccessor(why) {
		c.link.end(why, false)
	} else {
		c.fail(why)
	}
	return why
}

func (l *Link) onStreamFrame(t wire.Type, f *frame) (opened *Stream, err error) {
	if l.urgent.len > maxUrgent {
		return nil, wire.Violation("%d frames wait for a peer that does not acknowledge", maxUrgent)
	}
	id, payload := binary.BigEndian.Uint64(f.b), f.b[idSize:]
	if t == wire.TypeOpen {
		return l.onOpen(id, payload)
	}
	if t == wire.TypePause {
		l.peerPause, err = wire.ParsePause(payload)
		return nil, err
	}
	if t < wire.TypeOpen || t > wire.TypeRefund {
		return nil, nil // from a later version
	}
	s := l.streams[id]
	switch {
	case s == nil && !l.wasOpened(id):
		return nil, wire.Violation("%v frame for stream %d, which was never opened", t, id)
	case s == nil || s.err != nil || s.closed && t != wire.TypeReset:
		return nil, nil // it crossed our RESET
	case t == wire.TypeData:
		return nil, s.onData(f)
	case t == wire.TypeCredit:
		return nil, s.onCredit(binary.BigEndian.Uint32(payload))
	case t == wire.TypeReclaim:
		s.onReclaim(binary.BigEndian.Uint32(payload))
		return nil, nil
	case t == wire.TypeRefund:
		return nil, s.onRefund(binary.BigEndian.Uint32(payload))
	case t == wire.TypeFin:
		return nil, s.onFin()
	}
	why, err := wire.ParseFailure(t, payload)
	if err == nil {
		s.fail(why)
	}
	return nil, err
}

// idSize is the size of the stream ID that starts a counted frame's payload.
const idSize = wire.StreamHeaderSize - wire.HeaderSize

func (l *Link) isOurs(id uint64) bool { return id%2 == l.nextID%2 }

func (l *Link) wasOpened(id uint64) bool {
	if l.isOurs(id) {
		return id != 0 && id < l.nextID
	}
	return id != 0 && id < l.nextPeerID
}

func (l *Link) onOpen(id uint64, payload []byte) (*Stream, error) {
	var open wire.Open
	if err := wire.Unmarshal(wire.TypeOpen, payload, &open); err != nil {
		return nil, err
	}
	if id != l.nextPeerID {
		return nil, wire.Violation("OPEN frame for stream %d, but the next is %d", id, l.nextPeerID)
	}
	if open.Window > maxCredit {
		return nil, wire.Violation("OPEN frame with a window of %d bytes", open.Window)
	}
	l.nextPeerID += 2

	opener := wire.Text(open.Opener, maxOpener)
	refusal := Paused(l.pause, open.Service)
	switch {
	case refusal != nil:
	case l.cfg.Incoming == nil:
		refusal = &holdfast.Error{Reason: holdfast.NotExposed}
	case !l.capFor(open.Service).takeTheirs():
		refusal = errTooManyStreams()
	default:
		s := l.newStream(id, open.Service, opener)
		s.credit = int(open.Window)
		return s, nil
	}
	l.reportRefusal(l.cfg.Side.other(), id, open.Service, opener, refusal)
	l.sendUrgent(resetFrame(id, refusal))
	return nil, nil
}

func (s *Stream) onData(f *frame) error {
	data := f.b[idSize:]
	switch {
	case s.gotFin:
		return wire.Violation("DATA frame after FIN on stream %d", s.id)
	case !s.accepted || len(data) > s.window.allowed:
		return wire.Violation("DATA frame beyond the credit of stream %d", s.id)
	case len(data) == 0:
		return nil
	}
	s.link.arrived += len(data)
	s.arrived += int64(len(data))
	s.window.receive(len(data), s.link.arrived)
	// Packing small frames together keeps memory in proportion to the window.
	if tail := s.in.tail; tail != nil && len(data) <= tail.room() {
		tail.b = append(tail.b, data...)
	} else {
		f.refs++
		s.in.push(f)
	}
	s.readable.Broadcast()
	if s.settle(); s.overrun {
		s.awaitReader()
	}
	return nil
}

// onCredit also learns that a stream of ours was accepted.
func (s *Stream) onCredit(n uint32) error {
	if int64(s.credit)+int64(n) > maxCredit {
		return wire.Violation("stream %d has more than %d bytes of credit", s.id, maxCredit)
	}
	s.credit += int(n)
	if !s.accepted && s.link.isOurs(s.id) {
		s.markAccepted()
	}
	s.writable.Broadcast()
	return nil
}

func (s *Stream) onFin() error {
	if s.gotFin || !s.accepted {
		return wire.Violation("unexpected FIN frame on stream %d", s.id)
	}
	s.gotFin = true
	s.readable.Broadcast()
	return nil
}
