package link

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/wire"
)

// A Carrier is one connection in the service of a link.
type Carrier struct {
	link   *Link
	conn   net.Conn
	socket *socket
	writer sync.WaitGroup
	header [wire.HeaderSize]byte // the read loop's scratch space
	in     interactiveDetector   // the read loop's too
	notes  notes
	// partial is what the read loop had of a frame when it ended.
	partial []byte
	parking

	// The link's mutex guards the rest.
	err      error // why it was retired
	attached bool  // the peer's position is known, so counted frames may flow
	writing  bool  // the write loop is running
	// halting asks both loops to stop for [Link.Freeze], and halted says that the read loop has.
	halting, halted bool

	// What the write loop sends ahead of counted frames.
	attach, farewell            *frame
	sendAck, sendPing, sendPong bool

	out   interactiveDetector
	short int // how many more batches are kept short

	acked      uint64 // the position that the peer was last told
	ackBytes   int    // received since then
	midFrame   bool   // bytes have arrived since the last whole frame; only the reader sets it
	ackTimer   *time.Timer
	ackPending bool

	pulse      pulse
	overdue    bool
	pingAt     time.Time // zero unless a ping is unanswered
	pongAt     time.Time
	pongs      uint64
	watchTimer *time.Timer
	watchAt    time.Time
}

// Path is what is known of a connection that has finished its HELLO.
type Path struct {
	Conn net.Conn
	// Remote becomes the RemoteAddr of streams opened from now on.
	Remote net.Addr
	// Handshake is how long TLS and HELLO took together, and RTT how long the
	// quicker of them took. Only the agent's side knows them.
	Handshake, RTT time.Duration
	// Polled says that every write costs an HTTP request. Both sides must agree.
	Polled bool
}

// Attach commits the agent's side of a link to a new carrier, which the caller
// must run. The old carrier is fenced at once, but stays open until the
// gateway has had time to learn of the new one.
func (l *Link) Attach(p Path) (*Carrier, error) {
	c := l.newCarrier(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil, l.err
	}
	l.install(c, p, l.generation+1, linger)
	return c, nil
}

// Answer commits the gateway's side of a link to the carrier on which req
// arrived, which the caller must run. An impossible position ends the link.
func (l *Link) Answer(p Path, req *wire.Attach) (*Carrier, error) {
	p.RTT = time.Duration(req.RttUs) * time.Microsecond
	c := l.newCarrier(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil, l.err
	}
	if req.Generation <= l.generation {
		return nil, &holdfast.Error{Reason: holdfast.Moved, Detail: "a later carrier has attached"}
	}
	if err := l.log.rewind(req.Received); err != nil {
		l.end(err, true)
		return nil, err
	}
	l.install(c, p, req.Generation, 0)
	c.confirm()
	return c, nil
}

// Local returns a link within one host or between two gateways, and its only
// carrier, which the caller must run. There is no HELLO, no ATTACH and no watch
// for silence, so a suspended process is simply waited for.
func Local(cfg Config, conn net.Conn) (*Link, *Carrier) {
	l := New(cfg)
	c := l.newCarrier(Path{Conn: conn})
	l.local, l.carrier, l.remote, c.attached = true, c, conn.RemoteAddr(), true
	return l, c
}

// Refuse tells the peer why conn will not become a carrier, and closes it.
func Refuse(conn net.Conn, why error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(linger)) // a closed conn fails the write
	if wire.Write(conn, wire.TypeGoAway, wire.FailureOf(why)) == nil {
		_, _ = io.CopyN(io.Discard, conn, 2*wire.MaxFrame) // closing on unread bytes would send a reset
	}
}

func (l *Link) newCarrier(p Path) *Carrier {
	c := &Carrier{link: l, pulse: newPulse(time.Now(), p.Handshake)}
	if p.Polled {
		c.pulse.tempo = polledTempo
	}
	c.conn, c.socket = socketOf(p.Conn, c)
	_ = c.conn.SetDeadline(time.Time{}) // a closed conn fails the read loop
	return c
}

// install fences the old carrier, and only then reports a position: from here
// on, nothing that arrives on the old one is counted.
func (l *Link) install(c *Carrier, p Path, generation uint64, oldLingers time.Duration) {
	if old := l.carrier; old != nil {
		old.retire(&holdfast.Error{Reason: holdfast.Moved, Detail: "the link moved to another carrier"}, oldLingers)
	}
	l.carrier, l.generation, l.remote, l.rtt = c, generation, p.Remote, p.RTT
	for _, s := range l.streams {
		s.window.quickest = p.RTT // or a longer path would be taken for a queue
	}
	c.acked = l.received
	c.attach = carrierFrame(wire.TypeAttach, wire.Marshal(&wire.Attach{
		Generation: generation, Received: l.received, RttUs: wire.Micros(p.RTT),
	}))
	c.wake()
	c.watch()
}

// confirm lets counted frames flow, once the log is at the peer's position.
func (c *Carrier) confirm() {
	c.attached = true
	c.link.stopExpiry()
	c.link.drained.Broadcast()
	c.link.changed()
	c.wake()
}

// Run reads from the carrier until it fails or is no longer needed, closes it,
// and returns why. The error always has a Reason.
func (c *Carrier) Run() error { return c.finish(c.readLoop()) }

// finish closes a carrier whose read loop has failed with err.
func (c *Carrier) finish(err error) error {
	l := c.link
	l.mu.Lock()
	if c.halted = c.halting && errors.Is(err, os.ErrDeadlineExceeded); c.halted {
		l.drained.Broadcast()
		l.await(context.Background(), &l.drained, func() bool { return l.err != nil })
		if errors.Is(l.err, ErrHandedOver) {
			l.mu.Unlock()
			return ErrHandedOver // and the connection is the successor's
		}
	}
	if c.err == nil && holdfast.ReasonOf(err) == holdfast.Protocol {
		l.end(err, true)
	}
	c.fail(NetworkError(err))
	why := c.err
	l.mu.Unlock()

	_, _ = io.Copy(io.Discard, c.conn) // until the peer closes, or the deadline set by retire
	sock.Abort(c.conn)
	c.writer.Wait()
	return why
}

// NetworkError gives an error from a carrier's socket a Reason. The result
// never matches io.EOF, which is kept for streams that ended in good order.
func NetworkError(err error) error {
	switch {
	case holdfast.ReasonOf(err) != "":
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return &holdfast.Error{Reason: holdfast.Network, Detail: "the connection was closed"}
	}
	return &holdfast.Error{Reason: holdfast.Network, Detail: "the connection failed", Err: err}
}

// fail leaves the link without a carrier, if c was its carrier.
func (c *Carrier) fail(why error) {
	if c.err == nil {
		c.retire(why, 0)
		c.link.startExpiry(why)
	}
}

// retire fences the link's current carrier. Its loops end within wait.
func (c *Carrier) retire(why error, wait time.Duration) {
	c.err = why
	c.link.carrier = nil
	_ = c.conn.SetDeadline(time.Now().Add(wait)) // a closed conn needs no waking
	c.unpark()
	for _, t := range []*time.Timer{c.ackTimer, c.watchTimer} {
		if t != nil {
			t.Stop()
		}
	}
	c.link.drained.Broadcast()
	c.link.changed()
}

// arm makes *timer call f after d, with the mutex held, unless c is retired.
func (c *Carrier) arm(timer **time.Timer, d time.Duration, f func(*Carrier)) {
	if *timer != nil {
		(*timer).Reset(d)
		return
	}
	*timer = time.AfterFunc(d, func() {
		c.link.mu.Lock()
		defer c.link.mu.Unlock()
		if c.err == nil {
			f(c)
		}
	})
}
