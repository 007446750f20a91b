package link

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"reflect"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/wire"
)

// This file keeps idle carriers cheap for a gateway, which has thousands.
//
// An agent pings only after a silence, so a ping shows that a carrier is idle. The carrier
// then gives up its TLS buffers, and is parked: its read loop ends, and a poller answers
// further pings. That starts no goroutine and fires no timer, since to wake a thread
// for either costs more than the ping. Anything but a ping brings the read loop back.

// pingSize is that of a whole PING frame, unless a later version has added to it.
const pingSize = wire.HeaderSize + 4

// parking is the part of a carrier that lets it do without its read loop.
type parking struct {
	poller *sock.Poller // nil unless the carrier may be parked
	ended  func(why error)
	parked *sock.Watch // nil while the read loop runs; guarded by the link's mutex
	queued atomic.Bool // a goroutine waits for that mutex on the poller's behalf

	peek   [pingSize]byte
	peeked []byte // the part of peek that is left for the read loop
}

// Start is [Carrier.Run] in the background, and passes its result to ended. While the
// carrier is idle it has no goroutine, if poller can watch the socket beneath its TLS.
func (c *Carrier) Start(poller *sock.Poller, ended func(why error)) {
	if c.ended = ended; c.socket.records.from != nil {
		c.poller = poller
	}
	go c.runUntilParked()
}

func (c *Carrier) runUntilParked() {
	if err := c.readLoop(); err != nil {
		c.ended(c.finish(err))
	}
}

// park sees to the pong that the read loop owes, and reports whether that loop must end.
func (c *Carrier) park() bool {
	dropTLSBuffers(c.conn)
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.err != nil {
		return false
	}
	if c.poller != nil && c.allDelivered() {
		c.parked = c.poller.Watch(c.socket.Conn, c.onReadable)
	}
	if c.parked == nil {
		c.wake()
		return false
	}
	c.poll()
	return true
}

// allDelivered says that no write is under way, and that the socket has room for a pong.
func (c *Carrier) allDelivered() bool { return !c.writing && c.link.log.frames.len == 0 }

// onReadable runs in the poller, for which all parked carriers wait. So it does not
// wait for the mutex of one.
func (c *Carrier) onReadable() {
	if c.link.mu.TryLock() {
		c.pollAndUnlock()
	} else if !c.queued.Swap(true) {
		go func() {
			c.link.mu.Lock()
			c.queued.Store(false)
			c.pollAndUnlock()
		}()
	}
}

func (c *Carrier) pollAndUnlock() {
	defer c.link.mu.Unlock()
	if c.parked != nil {
		c.poll()
	}
}

func (c *Carrier) poll() {
	if !c.allDelivered() || !c.answerPing() {
		c.unpark()
	}
}

// answerPing reports whether nothing has arrived but one ping, and that is answered. It
// never waits, so it can keep the mutex and thereby the write loop out. TLS remembers any
// failure, for the two loops to find.
func (c *Carrier) answerPing() bool {
	c.socket.bypass(c.parked)
	defer c.socket.bypass(nil)

	n, err := c.conn.Read(c.peek[:])
	if n == pingSize && isPing([wire.HeaderSize]byte(c.peek[:])) {
		c.midFrame = false
		c.onPing(c.peek[wire.HeaderSize:])
		n, err = c.conn.Read(c.peek[:])
	}
	if c.peeked = c.peek[:n]; n > 0 || c.midFrame || !errors.Is(err, sock.ErrWouldBlock) {
		return false
	}
	if c.sendPong {
		pong := carrierFrame(wire.TypePong, nil)
		defer pong.release()
		if _, err := c.conn.Write(pong.b); err != nil {
			return false
		}
		c.sendPong = false
	}
	c.watchAfresh()
	return true
}

func isPing(header [wire.HeaderSize]byte) bool {
	h, err := wire.ParseHeader(header)
	return err == nil && h == wire.Header{Type: wire.TypePing, Length: pingSize - wire.HeaderSize}
}

// unpark brings the read loop back, if the carrier is parked.
func (c *Carrier) unpark() {
	if c.parked == nil {
		return
	}
	c.parked.Stop()
	c.parked = nil
	if c.sendPong {
		c.wake()
	}
	go c.runUntilParked()
}

// dropTLSBuffers frees what crypto/tls has grown for reading from conn: 4 KiB in the
// handshake, and 25 KiB in any transfer. Only conn's reader may call it.
//
// The package keeps those for the life of a connection and has no call for this, so
// reflection finds them. Replacing an empty buffer by another changes nothing that its
// owner can see. If a release of Go renames them they are kept, and a test fails.
func dropTLSBuffers(conn net.Conn) {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return
	}
	for _, name := range []string{"rawInput", "input", "hand"} {
		field := reflect.ValueOf(secured).Elem().FieldByName(name)
		if !field.IsValid() {
			continue
		}
		switch b := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(type) {
		case *bytes.Buffer:
			if b.Len() == 0 {
				*b = bytes.Buffer{}
			}
		case *bytes.Reader:
			if b.Len() == 0 {
				*b = bytes.Reader{}
			}
		}
	}
}
