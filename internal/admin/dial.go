package admin

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/link"
)

const (
	tunnelDialTimeout = 15 * time.Second
	// A connection that no stream has used for this long is closed, so a client that
	// is forgotten leaves nothing behind.
	idleConnection = 90 * time.Second
)

// Dial opens a stream to one of an agent's services. It waits a few seconds for an agent
// that is not connected, and then fails with the Reason Offline. The stream has a
// CloseWrite method, and ctx has no effect on it. The streams of a client share one
// connection to the gateway, and fail if the gateway stops.
func (c Client) Dial(ctx context.Context, agent, service string) (net.Conn, error) {
	_, stream, err := Connect(ctx, c, control.Target{Agent: agent, Service: service})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// Connect is [Client.Dial] with all that the gateway says of the stream.
func Connect(ctx context.Context, c Client, to control.Target) (control.Opened, *link.Stream, error) {
	if c.service != nil {
		stream, err := c.service.open(ctx, c.caller, to)
		return control.Opened{}, stream, err
	}
	for retried := false; ; retried = true {
		calls, err := c.streams.get(ctx)
		if err != nil {
			return control.Opened{}, nil, err
		}
		opened, stream, err := control.Start[control.Opened](ctx, calls, control.Connect, to)
		// The connection may have been dead for a while.
		if retried || !errors.Is(err, control.ErrNotTaken) || calls.Context().Err() == nil {
			return opened, stream, err
		}
	}
}

// Reach makes the connection that streams will use, and so finds out whether the
// gateway would take any.
func Reach(ctx context.Context, c Client) error {
	if c.service != nil {
		return c.caller.may(streamAccess)
	}
	_, err := c.streams.get(ctx)
	return err
}

// Shutdown waits, for as long as ctx allows, until the gateway has all that was written
// to the client's streams. It then resets those that are still open. A program that
// has used [Client.Dial] on another process's gateway calls it before it exits.
func (c Client) Shutdown(ctx context.Context) {
	if c.streams != nil {
		c.streams.shutdown(ctx)
	}
}

// A sharedConn is the connection that a client's streams share. It is made when one is
// needed, and so again after the gateway has restarted.
type sharedConn struct {
	dial func(context.Context) (*control.Client, error)
	turn chan struct{} // full during a dial

	mu    sync.Mutex
	calls *control.Client
	used  bool // since the last look for idleness
}

func newSharedConn(dial func(context.Context) (*control.Client, error)) *sharedConn {
	return &sharedConn{dial: dial, turn: make(chan struct{}, 1)}
}

func socketAt(dir string) *sharedConn {
	return newSharedConn(func(context.Context) (*control.Client, error) { return control.Dial(dir) })
}

func (c *remote) tunnel() *sharedConn {
	return newSharedConn(func(ctx context.Context) (*control.Client, error) {
		ctx, cancel := context.WithTimeout(ctx, tunnelDialTimeout)
		defer cancel()
		conn, err := c.dialTunnel(ctx)
		if reason := holdfast.ReasonOf(err); reason == holdfast.Shutdown || reason == holdfast.Network && ctx.Err() == nil {
			conn, err = c.dialTunnel(ctx) // a gateway that was being reloaded has a successor
		}
		if err != nil {
			return nil, err
		}
		calls := control.OpenChannel(conn, c.dialTunnel)
		go calls.KeepAlive()
		return calls, nil
	})
}

func (s *sharedConn) get(ctx context.Context) (*control.Client, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.mu.Lock()
	calls := s.calls
	s.used = true
	s.mu.Unlock()
	if calls != nil && calls.Context().Err() == nil {
		return calls, nil
	}
	calls, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = calls
	go s.closeWhenIdle(calls)
	return calls, nil
}

func (s *sharedConn) closeWhenIdle(calls *control.Client) {
	defer calls.Close()
	for tick, idle := time.Tick(idleConnection), false; !idle; {
		select {
		case <-calls.Context().Done():
			return
		case <-tick:
		}
		s.mu.Lock()
		busy := calls.Calls() > 0
		if idle = !s.used && !busy; idle && s.calls == calls {
			s.calls = nil
		}
		s.used = busy
		s.mu.Unlock()
	}
}

func (s *sharedConn) shutdown(ctx context.Context) {
	s.mu.Lock()
	calls := s.calls
	s.calls = nil
	s.mu.Unlock()
	if calls != nil {
		calls.Flush(ctx)
		calls.Close()
	}
}
