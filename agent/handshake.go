package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/control"
	"github.com/holdfast/holdfast/internal/enrolment"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/pin"
	"github.com/holdfast/holdfast/internal/pki"
	"github.com/holdfast/holdfast/internal/proxy"
	"github.com/holdfast/holdfast/internal/selection"
	"github.com/holdfast/holdfast/internal/sock"
	"github.com/holdfast/holdfast/internal/version"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *Agent) newDialer(cfg Config) (*selection.Dialer, error) {
	if cfg.Dial != nil {
		cfg.Proxy = cmp.Or(cfg.Proxy, proxy.Off)
	}
	via, err := proxy.Choose(cfg.Proxy, a.identity.name, os.Getenv)
	if err != nil {
		return nil, err
	}
	way := control.Way{Name: a.identity.name, Proxy: proxy.Off}
	if via != nil {
		way.Proxy = via.String()
		a.log.Info("using a proxy", "scheme", via.Scheme, "addr", proxy.Addr(via))
	}
	control.Handle(a.control, control.WayOut, func(context.Context, control.None) (control.Way, error) {
		return control.Way{Name: way.Name, Pins: a.identity.pins(), Proxy: way.Proxy}, nil
	})
	return selection.New(selection.Config{
		Name:             a.identity.name,
		TLS:              a.identity.tlsConfig(),
		StateFile:        filepath.Join(cfg.Dir, enrolment.EdgesFile),
		FailbackInterval: cfg.FailbackInterval,
		Resolver:         cfg.Resolver,
		Dial:             cfg.Dial,
		Proxy:            via,
		Logger:           cfg.Logger,
	})
}

// edgeName is for messages. A proxy that connects by name does not tell its edge.
func edgeName(edge netip.AddrPort) string {
	if !edge.IsValid() {
		return "behind the proxy"
	}
	return edge.String()
}

func (id *identity) tlsConfig() *tls.Config {
	host, _, _ := net.SplitHostPort(id.name) // checked with the token
	return pin.TLSConfig(host, id.pins)
}

// An answer is what the gateway said through one edge. A refusal is an answer
// too: it proves the edge, and no other edge would bring a different one.
type answer struct {
	path     link.Path
	edge     netip.AddrPort
	refusal  *holdfast.Error
	hello    *wire.Hello
	enrolled *wire.Enrolled
}

func (r *answer) Close() error {
	sock.Abort(r.path.Conn)
	return nil
}

// A question asks the gateway something on a fresh connection to an edge.
type question func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error)

// askHello disturbs nothing at the gateway, so it may be asked through several
// edges at once.
func (id *identity) askHello(linkID, owner []byte, self run, reason holdfast.Reason) question {
	cfg := id.tlsConfig()
	cfg.NextProtos, cfg.Certificates = []string{wire.LinkALPN}, []tls.Certificate{id.current().TLS()}
	return func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error) {
		r := &answer{edge: edge, hello: new(wire.Hello)}
		dialled, _ := edge.MarshalText() // empty if a proxy chose the edge
		request := &wire.Hello{
			Version: wire.Version, Software: version.String(),
			Link: linkID, Owner: owner, Dialled: string(dialled), Reason: string(reason),
			Run: self.id, Returning: self.returning,
		}
		err := r.exchange(ctx, tls.Client(link.Socket(conn), cfg), wire.TypeHello, request, wire.TypeHello, r.hello)
		if err == nil && r.refusal == nil && (r.hello.Version != wire.Version || len(r.hello.Link) == 0) {
			r.refusal = &holdfast.Error{Reason: holdfast.Incompatible, Detail: "the gateway chose a protocol version that this agent does not speak"}
		}
		return r, err
	}
}

// askEnrol can be repeated too, since it always presents the same key.
func (id *identity) askEnrol() question {
	key, secret := id.nextKey, id.token.Secret
	return func(ctx context.Context, conn net.Conn, edge netip.AddrPort) (*answer, error) {
		cert, err := pki.SelfSigned(key)
		if err != nil {
			return nil, err
		}
		cfg := id.tlsConfig()
		cfg.NextProtos, cfg.Certificates = []string{wire.EnrolALPN}, []tls.Certificate{cert}
		secured := tls.Client(conn, cfg)
		r := &answer{edge: edge, enrolled: new(wire.Enrolled)}
		err = r.exchange(ctx, secured, wire.TypeEnrol, &wire.Enrol{Secret: secret, Name: id.proposed}, wire.TypeEnrolled, r.enrolled)
		// Whatever inspects TLS does not speak our protocol, and may go away.
		if holdfast.ReasonOf(err) == holdfast.Untrusted && secured.ConnectionState().NegotiatedProtocol == wire.EnrolALPN {
			err = &holdfast.Error{Reason: holdfast.BadToken, Detail: "the token is from another installation than the gateway at " + id.name, Err: err}
		}
		return r, err
	}
}

// exchange makes the TLS handshake, sends a request and reads the reply. In
// TLS 1.3 only that reply shows whether the gateway has accepted our key.
func (r *answer) exchange(ctx context.Context, conn *tls.Conn, ask wire.Type, request proto.Message, want wire.Type, reply proto.Message) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	start := time.Now()
	err := conn.Handshake()
	secured := time.Now()
	if err == nil {
		err = wire.Write(conn, ask, request)
	}
	if err == nil {
		err = wire.Read(conn, want, reply)
	}
	if !stop() {
		return ctx.Err()
	}
	if refusal, ok := errors.AsType[wire.Refusal](err); ok {
		r.refusal = refusal.Err
	} else if err != nil {
		return link.NetworkError(err)
	}

	// A handshake that waited for an outage to end says nothing of its path.
	rtt := time.Since(secured)
	r.path = link.Path{
		Conn: conn, Remote: holdfast.Peer{Measured: r.edge}.Addr(),
		RTT: rtt, Handshake: min(time.Since(start), 4*rtt+time.Second),
	}
	return nil
}
