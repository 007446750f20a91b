package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/selection"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

// An answer is what the gateway said through one edge. A refusal is an answer
// too: it proves the edge, and no other edge would bring a different one.
type answer struct {
	path     link.Path
	edge     netip.AddrPort
	way      selection.Way
	refusal  *holdfast.Error
	hello    *wire.Hello
	enrolled *wire.Enrolled
	// known says that the gateway which answered a token would be trusted without it.
	known bool
}

func (r *answer) Close() error {
	sock.Abort(r.path.Conn)
	return nil
}

// A question asks the gateway something on a fresh connection to an edge.
type question func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error)

// askHello may be asked through several edges at once.
func (id *identity) askHello(linkID, owner []byte, self run, reason holdfast.Reason) question {
	cfg := id.tlsConfig()
	cfg.NextProtos, cfg.GetClientCertificate = []string{wire.LinkALPN}, id.present
	return func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error) {
		dialled, _ := edge.MarshalText() // empty if a proxy chose the edge
		request := &wire.Hello{
			Link: linkID, Owner: owner, Dialled: string(dialled), Reason: string(reason),
			Run: self.id, Returning: self.returning, TransportDetail: selection.WayOf(ctx).Detail(),
		}
		r, secured := &answer{edge: edge}, tls.Client(link.Socket(conn), cfg)
		return r, r.obtain(ctx, secured, func() (err error) {
			r.hello, err = greeting.Hello(ctx, secured, request)
			return err
		})
	}
}

// askEnrol can be repeated too, since it always presents the same key.
func (id *identity) askEnrol(previous string) question {
	key, token := id.nextKey, *id.token
	return func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error) {
		cert, err := pki.SelfSigned(key)
		if err != nil {
			return nil, err
		}
		cfg := id.tlsConfig()
		cfg.NextProtos, cfg.Certificates = []string{wire.EnrolALPN}, []tls.Certificate{cert}
		secured := tls.Client(conn, cfg)
		r := &answer{edge: edge}
		err = r.obtain(ctx, secured, func() (err error) {
			r.enrolled, err = greeting.Enrol(ctx, secured, &wire.Enrol{Secret: token.Secret, Name: id.proposed, Previous: previous})
			return err
		})
		state := secured.ConnectionState()
		r.known = id.current().Pins.Verify(state.PeerCertificates) == nil
		// A proxy that inspects TLS may agree to any protocol, but signs with a CA of its own.
		if holdfast.ReasonOf(err) == holdfast.Untrusted && state.NegotiatedProtocol == wire.EnrolALPN && pki.LooksLikeGateway(state.PeerCertificates) {
			err = explainMismatch(token, state.PeerCertificates[0], err)
		}
		return r, err
	}
}

// explainMismatch says why a gateway lacks the CA of a token. Only BadToken ends the
// agent, so that is kept for what waiting cannot mend.
func explainMismatch(token pki.Token, gateway *x509.Certificate, err error) error {
	if token.Ahead(gateway) {
		return &holdfast.Error{Reason: holdfast.Untrusted, Detail: "the gateway at " + token.Name + " has yet to load the token's CA, which is newer than its own"}
	}
	return &holdfast.Error{Reason: holdfast.BadToken, Detail: "the token is from another installation than the gateway at " + token.Name, Err: err}
}

// obtain makes the TLS handshake and calls ask, and times both.
func (r *answer) obtain(ctx context.Context, conn *tls.Conn, ask func() error) error {
	r.way = selection.WayOf(ctx)
	start := time.Now()
	err := conn.HandshakeContext(ctx)
	secured := time.Now()
	if err == nil {
		err = ask()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if refusal, ok := errors.AsType[wire.Refusal](err); ok {
		r.refusal = refusal.Err
	} else if err != nil {
		return link.NetworkError(err)
	}

	// A handshake that waited for an outage to end says nothing of its path. Nor does
	// an answer that waited for an earlier process's link to fall silent.
	rtt := min(time.Since(secured), secured.Sub(start))
	r.path = link.Path{
		Conn: conn, Remote: holdfast.Peer{Measured: r.edge}.Addr(),
		RTT: rtt, Handshake: min(time.Since(start), 4*rtt+time.Second),
		Polled: r.way.Transport == holdfast.TransportPoll,
	}
	return nil
}
