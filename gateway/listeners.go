package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/admin/publiccert"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/monitor"
	"github.com/holdfast/holdfast/internal/monitor/witness"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/probe"
	"github.com/holdfast/holdfast/tlsgate"
)

// listeners takes connections as far as the end of TLS.
type listeners struct {
	env
	inst    *installation.Installation
	dir     string
	sources *sources
	monitor *monitor.Monitor
	access  *accessLog
	https   *https
	greet   func(net.Conn)
	idle    *sock.Poller // of the parked carriers

	listening atomic.Int32 // calls of serve that are under way
	withdrawn atomic.Bool
	outer     sync.WaitGroup

	mu    sync.Mutex
	gates []*tlsgate.Listener
}

// serve is [Gateway.Serve]. It calls started before it takes the first connection.
func (l *listeners) serve(ln net.Listener, started func()) error {
	if !l.tasks.enter() {
		ln.Close()
		return l.tasks.failure()
	}
	defer l.tasks.Done() // after the gate has closed, since it writes to the access log
	gate := tlsgate.New(link.Listener{Listener: ln}, tlsgate.Config{
		TLS: &tls.Config{
			MinVersion:     tls.VersionTLS13,
			GetCertificate: l.certificate,
			NextProtos:     []string{wire.LinkALPN, wire.EnrolALPN},
			// TLS only proves that the client holds a key. Whose key it is, is
			// asked afterwards, when a refusal can say why.
			ClientAuth:             tls.RequireAnyClientCert,
			SessionTicketsDisabled: true,
			GetConfigForClient:     l.configFor,
		},
		Policy:  l.sources.policy,
		Observe: l.observe,
	})
	defer gate.Close()
	defer context.AfterFunc(l.tasks.ctx, func() { gate.Close() })()
	defer l.addGate(gate)()
	started()
	for {
		conn, err := gate.Accept()
		if err != nil && l.withdrawn.Load() {
			<-l.tasks.ctx.Done()
		}
		if err != nil && l.tasks.ctx.Err() != nil {
			return l.tasks.failure()
		} else if err != nil {
			return fmt.Errorf("accept agents: %w", err)
		}
		if peer, _ := holdfast.PeerOf(conn.RemoteAddr()); isOuter(peer) {
			l.access.record(l.monitor.Screen(peer), outcomeHTTPS, nil)
			l.outer.Go(func() { l.https.serve(conn, gate) })
		} else if peer.ALPN == publiccert.ALPN {
			l.access.record(l.monitor.Screen(peer), outcomeACME, nil)
			l.tasks.Go(func() { conn.Close() }) // the handshake was the answer
		} else {
			l.tasks.Go(func() { l.greet(conn) })
		}
	}
}

// close ends the outer connections. They outlive the gateway's tasks, since they
// bring the last words of carriers to their agents.
func (l *listeners) close() {
	l.https.server.Close()
	l.outer.Wait()
}

// addGate keeps the gate for good, so that the totals of its counters never fall.
func (l *listeners) addGate(gate *tlsgate.Listener) (ended func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gates = append(l.gates, gate)
	l.listening.Add(1)
	return func() { l.listening.Add(-1) }
}

func (l *listeners) all() []*tlsgate.Listener {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.gates)
}

// withdraw closes the listeners of a gateway that is stopping, when another can
// take over. Edges then send everybody there: idle agents move at once, and
// those with streams are relayed back.
func (l *listeners) withdraw() {
	l.withdrawn.Store(true)
	for _, gate := range l.all() {
		gate.Close()
	}
}

func (l *listeners) stats() (sum tlsgate.Stats) {
	for _, gate := range l.all() {
		s := gate.Stats()
		sum.Waiting += s.Waiting
		sum.Empty += s.Empty
		sum.Probes += s.Probes
		sum.Shed += s.Shed
	}
	return sum
}

func (l *listeners) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return new(l.inst.Certificate()), nil
}

// configFor is a GetConfigForClient that asks witnesses and HTTPS clients, who have
// no key, for no certificate. Each can agree on no protocol but its own, and
// neither is expected inside HTTPS.
func (l *listeners) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	// Pings go first. An agent whose pong is late dials again, and would add to the crowd.
	l.idle.Help()
	if peer, _ := holdfast.PeerOf(hello.Conn.RemoteAddr()); peer.Transport != "" {
		return nil, nil
	}
	if !slices.Equal(hello.SupportedProtos, []string{witness.ALPN}) {
		return l.https.config(hello), nil
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{l.inst.Certificate()},
		NextProtos:             []string{witness.ALPN},
		SessionTicketsDisabled: true,
	}, nil
}

// observe records the handshakes that fail. Those that finish are recorded once
// the gateway has judged their key.
func (l *listeners) observe(peer holdfast.Peer, err error) {
	l.monitor.Observe(peer)
	peer = l.monitor.Screen(peer)
	switch source := peer.Measured.Addr(); {
	case err == nil:
	case errors.Is(err, tlsgate.ErrRefused):
		l.log.Warn("closed a connection that came from no registered edge", "measured", peer.Measured,
			"advice", l.registerAdvice(source)+"; to let agents connect directly, use --allow-direct")
		l.access.record(peer, outcomeRefusedSource, err)
	case errors.Is(err, tlsgate.ErrUntrustedHeader):
		l.log.Warn("refused a PROXY header from a source that may not send one", "measured", peer.Measured, "advice", l.registerAdvice(source))
		l.access.record(peer, outcomeUntrustedHeader, err)
	default:
		l.log.Warn("handshake failed", "measured", peer.Measured, "claimed", peer.Claimed, "ja4", peer.JA4, "error", err)
		l.access.record(peer, outcomeFailed, err)
	}
}

func (l *listeners) registerAdvice(source netip.Addr) string {
	if _, registered := l.sources.table.Load().edges[source]; registered {
		return "its edge is registered with --proxy-header off"
	}
	return fmt.Sprintf("if this is your edge, register it: holdfast edges add --dir %s NAME IP:%s --source %s", l.dir, l.inst.Port(), source)
}

// pingTimeout is shorter than a gate's own, whose closing of a handshake that is
// stuck would pass for an answer.
const pingTimeout = 5 * time.Second

// ping waits until each TCP listener has answered a handshake, or ctx ends.
func (l *listeners) ping(ctx context.Context) error {
	for _, gate := range l.all() {
		for ctx.Err() == nil && isSilent(ctx, gate) {
			l.log.Warn("the gateway's listener does not answer", "addr", gate.Addr())
		}
	}
	return ctx.Err()
}

// isSilent reports whether a connection got as far as gate, and was ignored. One
// that is turned away, or lacks a descriptor, shows a gateway that is busy but at
// work, and a restart would break its streams for nothing.
func isSilent(ctx context.Context, gate *tlsgate.Listener) bool {
	addr := sock.AddrPort(gate.Addr())
	if !addr.IsValid() {
		return false
	}
	// Loopback is the one source that needs no registration.
	var dialer net.Dialer
	if ip := addr.Addr(); !ip.IsUnspecified() {
		source := netip.IPv6Loopback()
		if ip.Is4() {
			source = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		dialer.LocalAddr = &net.TCPAddr{IP: source.AsSlice()}
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	before := gate.Stats().AcceptErrors
	// Nothing is sent or believed, so it does not matter who answers.
	_, err := probe.Run(ctx, dialer.DialContext, addr.String(), &tls.Config{InsecureSkipVerify: true})
	failure, ok := errors.AsType[*probe.Error](err)
	return ok && failure.Stage == probe.Handshake && errors.Is(err, context.DeadlineExceeded) && gate.Stats().AcceptErrors == before
}
