package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/tlsgate"
)

const (
	// ALPN names the protocol of a channel: that of package control, inside TLS.
	ALPN = "holdfast-peer/1"
	// resumableALPN is the same on a link that outlives a reload of either end. Gateways
	// of the first release lack it.
	resumableALPN = "holdfast-peer/2"
	// dialTimeout is ample, since gateways are as near as their database.
	dialTimeout = 2 * time.Second
	// maxSilence ends a channel whose dialler has stopped pinging. One that is
	// running gives up sooner.
	maxSilence = 15 * time.Second
	// flushTime lets the last words of streams out before a channel is closed.
	flushTime = 500 * time.Millisecond
)

// tlsConfig serves both ends. Each shows a gateway's certificate, which no agent
// can have: agents get certificates for client authentication only.
func (n *Node) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{resumableALPN, ALPN},
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(n.cfg.Certificate()), nil },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(n.cfg.Certificate()), nil },
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // VerifyConnection does it
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.NegotiatedProtocol == "" {
				return errors.New("it does not speak the protocol between gateways")
			}
			return n.cfg.Verify(state.PeerCertificates)
		},
	}
}

func (n *Node) dial(ctx context.Context, address string) (*control.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.cfg.Machine.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	trial := &trialConn{Conn: conn}
	secured := tls.Client(link.Socket(trial), n.tlsConfig())
	if err := secured.HandshakeContext(ctx); err != nil {
		sock.Abort(conn)
		return nil, err
	}
	// In TLS 1.3, only an answer shows that the other end accepted our certificate.
	var channel *control.Client
	if resumable(secured) {
		channel = control.OpenChannel(n.reverify(secured), n.redial(address))
	} else {
		channel = control.NewClient(n.reverify(secured))
	}
	_, call, err := control.Start[control.None](ctx, channel, ping, control.None{})
	if err != nil {
		channel.Close()
		return nil, err
	}
	call.Close()
	trial.accepted.Store(true)
	return channel, nil
}

func resumable(conn *tls.Conn) bool {
	return conn.ConnectionState().NegotiatedProtocol == resumableALPN
}

// redial waits for a handshake as long as the channel lasts, since a successor may be slow to start.
func (n *Node) redial(address string) control.Redial {
	return func(ctx context.Context) (net.Conn, error) {
		connecting, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn, err := n.cfg.Machine.DialContext(connecting, "tcp", address)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(link.Socket(conn), n.tlsConfig())
		if err = secured.HandshakeContext(ctx); err == nil && !resumable(secured) {
			err = ErrGone
		}
		if err != nil {
			sock.Abort(conn)
			return nil, err
		}
		return n.reverify(secured), nil
	}
}

// A trialConn leaves it to Read to report a broken connection, until the other end
// has accepted it. A write that failed first would hide the alert that says why.
type trialConn struct {
	net.Conn
	accepted atomic.Bool
}

// NetConn returns the wrapped connection.
func (c *trialConn) NetConn() net.Conn { return c.Conn }

func (c *trialConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if !c.accepted.Load() {
		return len(p), nil
	}
	return n, err
}

// acceptChannels takes channels from ln in the background. The function that it
// returns ends that, and waits.
func (n *Node) acceptChannels(ln net.Listener) (stop func()) {
	gate := tlsgate.New(link.Listener{Listener: ln}, tlsgate.Config{
		TLS: n.tlsConfig(),
		Observe: func(from holdfast.Peer, err error) {
			if err != nil {
				n.log.Warn("refused a connection to the port for other gateways", "measured", from.Measured, "error", err)
			}
		},
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			conn, err := gate.Accept() // it outlasts all errors but the listener's end
			if err != nil {
				return
			}
			secured, serve := conn.(*tls.Conn), n.server.Serve
			if resumable(secured) {
				serve = n.server.ServeChannel
			}
			serve(watchSilence(n.reverify(secured)))
		}
	}()
	return func() {
		gate.Close()
		<-done
	}
}

// A watchedConn is reset when nothing arrives. Otherwise a gateway that has frozen
// or vanished would keep its streams open at their agents, and their keys in flight.
type watchedConn struct {
	net.Conn
	silence *time.Timer
}

func watchSilence(conn net.Conn) net.Conn {
	return &watchedConn{conn, time.AfterFunc(maxSilence, func() { sock.Abort(conn) })}
}

// NetConn returns the wrapped connection.
func (c *watchedConn) NetConn() net.Conn { return c.Conn }

func (c *watchedConn) Read(p []byte) (int, error) {
	c.silence.Reset(maxSilence)
	defer c.silence.Stop()
	return c.Conn.Read(p)
}

// A reverifiedConn is reset once the certificate of its other end is no longer
// trusted. Otherwise whoever had a leaked CA's key could outstay its retirement.
type reverifiedConn struct {
	net.Conn
	verify   func() error
	verified time.Time
}

func (n *Node) reverify(conn *tls.Conn) net.Conn {
	chain := conn.ConnectionState().PeerCertificates
	return &reverifiedConn{conn, func() error { return n.cfg.Verify(chain) }, time.Now()}
}

// NetConn returns the wrapped connection.
func (c *reverifiedConn) NetConn() net.Conn { return c.Conn }

func (c *reverifiedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && time.Since(c.verified) >= pingInterval {
		if err := c.verify(); err != nil {
			sock.Abort(c.Conn)
			return 0, err
		}
		c.verified = time.Now()
	}
	return n, err
}
