package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/tlsgate"
)

// Serve takes agents from ln, a plain TCP listener, and closes it in the end.
// It returns nil after Shutdown or Close. It may serve several listeners.
func (g *Gateway) Serve(ln net.Listener) error {
	if !g.enter() {
		ln.Close()
		return g.failure()
	}
	defer g.tasks.Done() // after the gate has closed, since it writes to the access log
	gate := tlsgate.New(link.Listener{Listener: ln}, tlsgate.Config{
		TLS: &tls.Config{
			MinVersion:     tls.VersionTLS13,
			GetCertificate: g.certificate,
			NextProtos:     []string{wire.LinkALPN, wire.EnrolALPN},
			// TLS only proves that the client holds a key. Whose key it is, is
			// asked afterwards, when a refusal can say why.
			ClientAuth:             tls.RequireAnyClientCert,
			SessionTicketsDisabled: true,
			GetConfigForClient:     g.admitWitnesses,
		},
		Policy:  g.sources.policy,
		Observe: g.observe,
	})
	defer gate.Close()
	defer context.AfterFunc(g.ctx, func() { gate.Close() })()
	defer g.addGate(gate)()
	g.serving.Do(func() {
		g.startMonitor(ln)
		g.startWebhook()
	})
	for {
		conn, err := gate.Accept()
		if err != nil && g.isAside() {
			<-g.ctx.Done()
		}
		if err != nil && g.ctx.Err() != nil {
			return g.failure()
		} else if err != nil {
			return fmt.Errorf("accept agents: %w", err)
		}
		g.tasks.Go(func() { g.greet(conn) })
	}
}

// addGate keeps the gate for good, so that the totals of its counters never fall.
func (g *Gateway) addGate(gate *tlsgate.Listener) (ended func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gates = append(g.gates, gate)
	g.listening.Add(1)
	return func() { g.listening.Add(-1) }
}

func (g *Gateway) failure() error {
	if err := context.Cause(g.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

func (g *Gateway) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return new(g.inst.Certificate()), nil
}

func (g *Gateway) ready() error {
	if g.roster.isStopping() {
		return errors.New(stoppingText)
	}
	if g.listening.Load() == 0 {
		return errors.New("the gateway is not listening")
	}
	return nil
}

func (g *Gateway) gateStats() (sum tlsgate.Stats) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gate := range g.gates {
		s := gate.Stats()
		sum.Waiting += s.Waiting
		sum.Empty += s.Empty
		sum.Probes += s.Probes
		sum.Shed += s.Shed
	}
	return sum
}
