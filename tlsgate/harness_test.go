package tlsgate_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/test/simnet"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
	"github.com/holdfast/holdfast/tlsgate"
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(clientsVariable); addr != "" {
		playClients(addr)
		return
	}
	goleak.VerifyTestMain(m)
}

const (
	serverName = "gateway.example"
	edge       = "10.0.0.1:4000"
	stranger   = "192.0.2.9:4000"
	customer   = "203.0.113.7:5000"
)

// certificate serves both sides, by the real clock and by synctest's.
var certificate = sync.OnceValue(func() tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{serverName}, NotAfter: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
})

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func serverTLS() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{certificate()},
		ClientAuth:   tls.RequireAnyClientCert,
		NextProtos:   []string{"echo"},
	}
}

func clientTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(certificate().Leaf)
	return &tls.Config{
		ServerName:   serverName,
		RootCAs:      roots,
		Certificates: []tls.Certificate{certificate()},
		NextProtos:   []string{"other", "echo"},
	}
}

// recordHello returns the first bytes that a client with cfg sends.
func recordHello(cfg *tls.Config) []byte {
	near, far := simnet.Pipe(simnet.Options{})
	_ = far.CloseWrite()
	_ = tls.Client(near, cfg).Handshake() // ends at that EOF
	near.Close()
	return must(io.ReadAll(far))
}

func header(client string) []byte {
	source := netip.MustParseAddrPort(client)
	return proxyproto.Header{Source: source, Destination: source}.AppendV2(nil)
}

func everyone(p tlsgate.Policy) func(netip.Addr) tlsgate.Policy {
	return func(netip.Addr) tlsgate.Policy { return p }
}

// A gate is a Listener that records what it tells its user.
type gate struct {
	*tlsgate.Listener
	tb    testing.TB
	inner *feed // nil on real sockets

	mu       sync.Mutex
	outcomes []outcome
	log      bytes.Buffer
}

type outcome struct {
	peer holdfast.Peer
	err  error
}

// newGate listens on ln, and leaves Accept to the test.
func newGate(tb testing.TB, ln net.Listener, cfg tlsgate.Config) *gate {
	g := &gate{tb: tb}
	g.inner, _ = ln.(*feed)
	if cfg.TLS == nil {
		cfg.TLS = serverTLS()
	}
	cfg.Logger = slog.New(slog.NewTextHandler(g, nil))
	cfg.Observe = func(peer holdfast.Peer, err error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.outcomes = append(g.outcomes, outcome{peer, err})
	}
	g.Listener = tlsgate.New(ln, cfg)
	tb.Cleanup(func() { g.Close() })
	return g
}

// echoGate is an echo server on an in-memory network.
func echoGate(tb testing.TB, cfg tlsgate.Config) *gate {
	g := newGate(tb, newFeed(), cfg)
	go serveEcho(g)
	return g
}

func serveEcho(ln net.Listener) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.CopyBuffer(conn, conn, make([]byte, 64)) // the client checks what comes back
		}()
	}
}

func (g *gate) Write(line []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.Write(line)
}

func (g *gate) told() (outcomes []outcome, log string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.outcomes), g.log.String()
}

// onlyOutcome requires that Observe was called exactly once.
func (g *gate) onlyOutcome() outcome {
	g.tb.Helper()
	synctest.Wait()
	outcomes, _ := g.told()
	if len(outcomes) != 1 {
		g.tb.Fatalf("observed %+v, want one outcome", outcomes)
	}
	return outcomes[0]
}

func (g *gate) wantSilence() {
	g.tb.Helper()
	if outcomes, log := g.told(); len(outcomes) > 0 || log != "" {
		g.tb.Errorf("observed %+v and logged %q, want neither", outcomes, log)
	}
}

func (g *gate) wantStats(want tlsgate.Stats) {
	g.tb.Helper()
	synctest.Wait()
	if !g.atRest() {
		g.tb.Error("a handshake has a slot, or needs one")
	}
	if got := g.Stats(); got != want {
		g.tb.Errorf("stats are %+v\nwant      %+v", got, want)
	}
}

// dial connects from an address over a perfect path, and sends some bytes.
func (g *gate) dial(from string, send ...[]byte) *simnet.Conn {
	conn := g.dialOver(simnet.Options{}, from)
	for _, b := range send {
		_, _ = conn.Write(b) // the gate may have closed it already
	}
	return conn
}

func (g *gate) dialOver(path simnet.Options, from string) *simnet.Conn {
	near, far := simnet.Pipe(path)
	g.tb.Cleanup(func() { near.Close() })
	g.inner.conns <- &fromConn{far, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(from))}
	return near
}

// converse makes an ordinary handshake over conn, and an echo to prove it.
func converse(conn net.Conn) error { return echo(tls.Client(conn, clientTLS())) }

func echo(conn net.Conn) error {
	if _, err := conn.Write([]byte{'!'}); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}

// isClosed reports whether the gate has closed conn. It discards what was sent.
func isClosed(conn net.Conn) bool {
	_ = conn.SetReadDeadline(time.Now().Add(time.Microsecond))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	_, err := io.Copy(io.Discard, conn)
	timeout, ok := err.(net.Error) //nolint:errorlint // simnet does not wrap it further
	return !ok || !timeout.Timeout()
}

// A feed is a listener that returns whatever the test hands it.
type feed struct {
	conns  chan net.Conn
	errs   chan error
	closed chan struct{}
}

func newFeed() *feed { return &feed{make(chan net.Conn), make(chan error), make(chan struct{})} }

func (f *feed) Accept() (net.Conn, error) {
	select {
	case conn := <-f.conns:
		return conn, nil
	case err := <-f.errs:
		return nil, err
	case <-f.closed:
		return nil, net.ErrClosed
	}
}

func (f *feed) Close() error   { close(f.closed); return nil }
func (f *feed) Addr() net.Addr { return &net.TCPAddr{} }

type fromConn struct {
	net.Conn
	from net.Addr
}

func (c *fromConn) RemoteAddr() net.Addr { return c.from }

func (g *gate) atRest() bool {
	working, queued := g.Slots()
	return working+queued == 0
}
