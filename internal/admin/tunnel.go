package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpguts"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// A tunnel is a WebSocket that carries a channel of package control, with
// [control.Connect] as its only operation. It passes through reverse proxies, which
// take no CONNECT and would lose a half-close or a reset.
const (
	tunnelPath     = "/tunnel"
	tunnelProtocol = "holdfast.v1"

	// Unlike the socket's, a tunnel's client is not trusted with the gateway's memory.
	tunnelMemory   = 512 << 20
	maxConnectCall = 4 << 10
	connectTimeout = 10 * time.Second

	// tunnelDrain lets the last bytes out when either end stops.
	tunnelDrain = 2 * time.Second
)

var errNoUpgrade = fault.Invalid("this path takes a WebSocket, and the request has no Upgrade header. A reverse proxy in front of the gateway must pass that on; " +
	`in nginx, add to the location: proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";`)

func (s *Service) serveTunnel(by Caller, w http.ResponseWriter, r *http.Request) {
	leave, err := s.hijacked.enter()
	if err != nil {
		fail(w, err)
		return
	}
	defer leave()
	if err = by.may(streamAccess); err == nil {
		err = checkUpgrade(r)
	}
	if err == nil {
		err = by.detach()
	}
	if err != nil {
		fail(w, err)
		return
	}
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{tunnelProtocol}})
	if err != nil {
		return // it has answered
	}

	s.hijacked.tunnels.Serve(s.hijacked.ctx, by.Key.Hash, newTunnelConn(ws, nil), func(create control.NewLink) { s.beginTunnel(by, create) })
}

// beginTunnel runs a tunnel's link in the background, and ends it with its key or the service.
func (s *Service) beginTunnel(by Caller, create control.NewLink) {
	tasks := &s.hijacked.handlers
	l := create(link.Config{Memory: s.hijacked.memory, Incoming: func(call *link.Stream) {
		held, release := context.WithCancel(context.Background())
		call.OnGone(release)
		if err := by.session.linger(held); err != nil {
			call.Abort(err)
			return
		}
		tasks.Go(func() { s.serveCall(by, call, nil) })
	}})
	tasks.Go(l.KeepAlive)
	tasks.Go(func() {
		select {
		case <-l.Context().Done():
		case <-by.session.ctx.Done():
			l.Close(by.session.ended())
		case <-s.hijacked.ctx.Done():
			ctx, cancel := context.WithTimeout(context.Background(), tunnelDrain)
			defer cancel()
			l.Drain(ctx)
			l.Close(errStopping)
		}
	})
}

func checkUpgrade(r *http.Request) error {
	if r.Header.Get("Upgrade") == "" || !r.ProtoAtLeast(1, 1) || !httpguts.HeaderValuesContainsToken(r.Header["Connection"], "Upgrade") {
		return errNoUpgrade
	}
	return nil
}

// serveCall begins with what a predecessor has read of the request.
func (s *Service) serveCall(by Caller, call *link.Stream, held []byte) {
	defer call.Close()
	if call.Service() != string(control.Connect) {
		call.Abort(fault.New(holdfast.Incompatible, "a tunnel has no operation %.64q", call.Service()))
		return
	}
	call.Accept()
	_ = call.SetReadDeadline(time.Now().Add(connectTimeout)) // a stream takes any
	var request bytes.Buffer
	to, err := control.Receive[control.Target](io.TeeReader(io.LimitReader(io.MultiReader(bytes.NewReader(held), call), maxConnectCall), &request))
	if err == nil {
		_ = call.SetReadDeadline(time.Time{})
		err = s.connect(call.Context(), by, to, call, s.joinInTunnel)
	}
	if err != nil {
		control.Fail(call, err)
	}
	if call.Unanswered() {
		s.hijacked.process.Park(tunnelCallKind, &handover.Bridge{Ends: [2]bridge.End{call}, Held: [2][]byte{request.Bytes()}, Notes: by.notes()})
	}
}

func (s *Service) joinInTunnel(b *handover.Bridge) {
	_ = s.hijacked.process.Join(context.Background(), tunnelCallKind, b) // both ends have been told
}

// dialTunnel returns the connection on which a client runs its link.
func (c *remote) dialTunnel(ctx context.Context) (net.Conn, error) {
	joining := &joiningTransport{next: c.http.Transport}
	ws, response, err := websocket.Dial(ctx, c.base+tunnelPath, &websocket.DialOptions{ //nolint:bodyclose // the library does
		HTTPClient:   &http.Client{Transport: joining, CheckRedirect: c.http.CheckRedirect},
		HTTPHeader:   http.Header{"Authorization": {"Bearer " + c.key}},
		Subprotocols: []string{tunnelProtocol},
	})
	switch {
	case err == nil:
		return newTunnelConn(ws, &joining.conn), nil
	case response != nil && response.StatusCode != http.StatusSwitchingProtocols:
		return nil, failureOf(response)
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return nil, &holdfast.Error{Reason: holdfast.Network, Detail: "reach the gateway at " + strings.TrimSuffix(c.base, Prefix), Err: err}
}

// A tunnelConn is a WebSocket as a link's carrier.
type tunnelConn struct {
	net.Conn
	ws     *websocket.Conn
	joiner *joiner // nil at the gateway, whose writes are not cut up
}

func newTunnelConn(ws *websocket.Conn, j *joiner) net.Conn {
	return tunnelConn{websocket.NetConn(context.Background(), ws, websocket.MessageBinary), ws, j}
}

func (c tunnelConn) Write(p []byte) (int, error) {
	if c.joiner == nil {
		return c.Conn.Write(p)
	}
	c.joiner.hold()
	n, err := c.Conn.Write(p)
	return n, cmp.Or(err, c.joiner.flush())
}

// Close waits for nobody, since the link has said its own goodbye.
func (c tunnelConn) Close() error { return c.ws.CloseNow() }

// A joiner lies beneath a client's WebSocket, which masks a message in pieces of
// 4 KiB, and would write each with a system call.
type joiner struct {
	io.ReadWriteCloser

	mu      sync.Mutex // keeps writes in order
	holding bool
	held    []byte
}

func (j *joiner) hold() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.holding = true
}

func (j *joiner) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.holding {
		return j.ReadWriteCloser.Write(p)
	}
	j.held = append(j.held, p...)
	return len(p), nil
}

func (j *joiner) flush() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := j.ReadWriteCloser.Write(j.held)
	j.holding, j.held = false, j.held[:0]
	return err
}

// A joiningTransport puts its joiner around the one connection that it upgrades.
type joiningTransport struct {
	next http.RoundTripper
	conn joiner
}

func (t *joiningTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if upgraded, ok := response.Body.(io.ReadWriteCloser); ok {
		t.conn.ReadWriteCloser, response.Body = upgraded, &t.conn
	}
	return response, nil
}
