package link

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/wire"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// securedPair returns the ends of a TLS connection over loopback, each above a [Socket].
func securedPair(t *testing.T) (client, server *tls.Conn) {
	key, err := pki.NewKey()
	must(t, err)
	cert, err := pki.SelfSigned(key)
	must(t, err)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	must(t, err)
	far, err := Listener{ln}.Accept()
	must(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	client = tls.Client(Socket(near), &tls.Config{InsecureSkipVerify: true})
	server = tls.Server(far, &tls.Config{Certificates: []tls.Certificate{cert}, SessionTicketsDisabled: true})
	done := make(chan error, 1)
	go func() { done <- server.Handshake() }()
	must(t, client.Handshake())
	must(t, <-done)
	return client, server
}

// A started is the gateway's end of a carrier that may be parked.
type started struct {
	*Carrier
	ended chan error
}

func start(t *testing.T, l *Link, poller *sock.Poller, conn net.Conn, attach *wire.Attach) started {
	c, err := l.Answer(Path{Conn: conn}, attach)
	must(t, err)
	s := started{c, make(chan error, 1)}
	c.Start(poller, func(why error) { s.ended <- why })
	return s
}

func (s started) watching() *sock.Watch {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.parked
}

// pingUntilParked fails the test if no ping has that effect.
func (s started) pingUntilParked(t *testing.T, ping func()) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); s.watching() == nil; ping() {
		if time.Now().After(giveUp) {
			t.Fatal("the carrier is not parked")
		}
	}
}

// carryOverTLS moves the link to a real socket, and returns a function that waits for a pong.
func (p *pair) carryOverTLS(t *testing.T, poller *sock.Poller) (s started, ping func()) {
	client, server := securedPair(t)
	c, err := p.agent.Attach(Path{Conn: client})
	must(t, err)
	p.carriers.Go(func() { _ = c.Run() })
	var attach wire.Attach
	must(t, wire.Read(server, wire.TypeAttach, &attach))
	return start(t, p.gateway, poller, server, &attach), func() {
		_, err := p.agent.Answers(t.Context())
		must(t, err)
	}
}

var pingFrame = carrierFrame(wire.TypePing, []byte{0, 0, 0, 7}).b

// A bareAgent writes frames by hand, to a carrier that is parked.
type bareAgent struct {
	started
	t    *testing.T
	peer *tls.Conn
}

func parkBareAgent(t *testing.T) bareAgent { return parkBareAgentIn(t, new(sock.Poller)) }

func parkBareAgentIn(t *testing.T, poller *sock.Poller) bareAgent {
	l := New(Config{Side: GatewaySide, Grace: testGrace})
	t.Cleanup(func() { l.Close(errTestOver) })
	client, server := securedPair(t)
	must(t, client.SetDeadline(time.Now().Add(time.Minute)))
	a := bareAgent{start(t, l, poller, server, &wire.Attach{Generation: 1}), t, client}
	a.pingUntilParked(t, a.ping)
	return a
}

func (a bareAgent) ping() {
	must(a.t, errOf(a.peer.Write(pingFrame)))
	a.skipTo(wire.TypePong)
}

func (a bareAgent) skipTo(want wire.Type) {
	a.t.Helper()
	for h := (wire.Header{}); h.Type != want; {
		var header [wire.HeaderSize]byte
		must(a.t, errOf(io.ReadFull(a.peer, header[:])))
		h, _ = wire.ParseHeader(header)
		must(a.t, errOf(io.CopyN(io.Discard, a.peer, int64(h.Length))))
	}
}

func TestAParkedCarrierAnswersPingsAndStaysParked(t *testing.T) {
	t.Parallel()
	a := parkBareAgent(t)
	watch := a.watching()
	for range 100 {
		before := time.Now()
		if a.ping(); a.watching() != watch || a.Heard().Before(before) {
			t.Fatal("a ping woke the carrier, or was not heard")
		}
	}
	a.link.mu.Lock()
	defer a.link.mu.Unlock()
	if a.link.rtt != 7*time.Microsecond || a.watchAt != a.pulse.heard.Add(maxSilence) || a.ackPending {
		t.Errorf("the round trip is %v, or a timer will fire for nothing", a.link.rtt)
	}
}

func TestAParkedCarrierTakesFramesInAnyPieces(t *testing.T) {
	t.Parallel()
	for name, input := range map[string][]byte{
		"a ping":               pingFrame,
		"a longer ping":        carrierFrame(wire.TypePing, []byte("from a later version")).b,
		"a ping after a frame": slices.Concat(carrierFrame(0x7f, nil).b, pingFrame),
		"a frame after a ping": slices.Concat(pingFrame, carrierFrame(0x7f, []byte("later")).b),
	} {
		t.Run(name, func(t *testing.T) {
			a := parkBareAgent(t)
			for size := 1; size <= len(input); size++ {
				for piece := range slices.Chunk(input, size) {
					must(t, errOf(a.peer.Write(piece)))
				}
				a.skipTo(wire.TypePong)
				a.pingUntilParked(t, a.ping)
			}
		})
	}
}

func TestAParkedCarrierAcknowledgesPartOfARecord(t *testing.T) {
	t.Parallel()
	a := parkBareAgent(t)
	must(t, errOf(a.peer.NetConn().Write([]byte{23, 3, 3, 0, 100, 0})))
	a.skipTo(wire.TypeAck)
}

func TestAParkedCarrierEndsAsAnyOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func(bareAgent)
		want holdfast.Reason
	}{
		"closed":      {func(a bareAgent) { a.peer.Close() }, holdfast.Network},
		"reset":       {func(a bareAgent) { sock.Abort(a.peer) }, holdfast.Network},
		"no TLS":      {func(a bareAgent) { _, _ = a.peer.NetConn().Write([]byte("plain text")) }, holdfast.Network},
		"a violation": {func(a bareAgent) { _, _ = a.peer.Write(ack(1)) }, holdfast.Protocol},
		"frozen":      {func(a bareAgent) { a.link.Freeze() }, holdfast.Shutdown},
		"link closed": {func(a bareAgent) { a.link.Close(errTestOver); a.skipTo(wire.TypeGoAway) }, holdfast.Closed},
		"silent": {func(a bareAgent) {
			a.link.mu.Lock()
			defer a.link.mu.Unlock()
			a.pulse.maxSilence = time.Millisecond
			a.watch()
		}, holdfast.Silent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := parkBareAgent(t)
			c.end(a)
			wantReason(t, <-a.ended, c.want)
		})
	}
}

func TestStreamsLoseNothingToParking(t *testing.T) {
	t.Parallel()
	var poller sock.Poller
	for seed := range uint64(4) {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			random, p := rand.New(rand.NewPCG(seed, 0)), newPair(t, Config{})
			c, ping := p.carryOverTLS(t, &poller)
			for range 12 {
				c.pingUntilParked(t, ping)
				if old := c; random.IntN(4) == 0 {
					c, ping = p.carryOverTLS(t, &poller)
					wantReason(t, <-old.ended, holdfast.Moved)
				}
				from, to := p.open([]*Link{p.agent, p.gateway}[random.IntN(2)])
				c.pingUntilParked(t, ping)

				sent := make([]byte, 1+random.IntN(1<<random.IntN(20)))
				_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(sent)
				var writer sync.WaitGroup
				writer.Go(func() {
					for part := range slices.Chunk(sent, 1+len(sent)/8) {
						p.agent.Ping()
						_, _ = from.Write(part) // the reader finds out
					}
					from.Close()
				})
				if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("read %d bytes of %d, or other bytes: %v", len(got), len(sent), err)
				}
				writer.Wait()
				to.Close()
			}
		})
	}
}

// byteFields adds up the capacity of the byte slices in a struct and in those it contains.
func byteFields(v reflect.Value) (size int) {
	for _, field := range v.Fields() {
		if field.Kind() == reflect.Struct {
			size += byteFields(field)
		} else if field.Type() == reflect.TypeFor[[]byte]() {
			size += field.Cap()
		}
	}
	return size
}

func TestTLSGivesUpItsBuffersButNoUnreadByte(t *testing.T) {
	t.Parallel()
	client, server := securedPair(t)
	sent := bytes.Repeat([]byte("0123456789"), 30_000)
	go client.Write(sent) //nolint:errcheck // the reader finds out
	for want := range slices.Chunk(sent, 1001) {
		got := make([]byte, len(want))
		if must(t, errOf(io.ReadFull(server, got))); !bytes.Equal(got, want) {
			t.Fatal("other bytes were read")
		}
		dropTLSBuffers(server)
	}
	if kept := byteFields(reflect.ValueOf(server).Elem()); kept > 1<<10 {
		t.Errorf("crypto/tls keeps %d bytes: see what its buffers are called now", kept)
	}
}
