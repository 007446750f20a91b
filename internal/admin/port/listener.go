package port

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/base/wake"
)

// evictionGrace is enough for a client that has connected to send its request,
// or for one that has been answered to take the answer.
const evictionGrace = 250 * time.Millisecond

// A listener gives an http.Server at most maxConnections at a time. For one
// more, it closes the connection that has gone longest without progress.
type listener struct {
	net.Listener
	left   chan struct{} // a connection has ended
	closed context.Context
	stop   context.CancelFunc

	mu       sync.Mutex
	clients  map[net.Conn]*client
	detached int // clients that do not count
}

// A client's fields are guarded by its listener's mutex.
type client struct {
	listener *listener
	leave    func()    // gives up the place of its request; only the handler uses it
	since    time.Time // when it connected, or its last request began or ended
	spoken   bool      // a request of its has reached a handler
	held     bool
	detached bool
}

func newListener(ln net.Listener) *listener {
	l := &listener{Listener: ln, left: make(chan struct{}, 1), clients: map[net.Conn]*client{}}
	l.closed, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for l.full() {
		stalest, wait := l.evict()
		if stalest != nil {
			cutOff(stalest)
			continue
		}
		select {
		case <-l.left:
		case <-time.After(wait):
		case <-l.closed.Done():
			conn.Close()
			return nil, net.ErrClosed
		}
	}
	return conn, nil
}

func (l *listener) Close() error {
	l.stop()
	return l.Listener.Close()
}

func (l *listener) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.clients)-l.detached >= maxConnections
}

// evict forgets the connection that must give way and returns it, or says how
// soon there may be one.
func (l *listener) evict() (stalest net.Conn, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	since := time.Now()
	for conn, c := range l.clients {
		if !c.held && c.since.Before(since) {
			stalest, since = conn, c.since
		}
	}
	if wait = evictionGrace - time.Since(since); wait > 0 {
		return nil, wait
	}
	delete(l.clients, stalest)
	return stalest, 0
}

type clientKey struct{}

// add is the server's ConnContext, which it calls before it accepts again.
func (l *listener) add(ctx context.Context, conn net.Conn) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clients[conn] = &client{listener: l, since: time.Now()}
	return context.WithValue(ctx, clientKey{}, l.clients[conn])
}

// track is the server's ConnState.
func (l *listener) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == http.StateClosed || state == http.StateHijacked {
		if c := l.clients[conn]; c != nil {
			c.reattach()
		}
		delete(l.clients, conn)
		wake.Up(l.left)
	} else if c := l.clients[conn]; c != nil {
		c.since = time.Now()
	}
}

// dismissNewcomers gives the clients that have just connected their time to send a
// request, and closes those that do not. A server that is shutting down would wait
// for that request, and then drop it.
func (l *listener) dismissNewcomers() {
	for giveUp := time.Now().Add(shutdownTimeout); ; {
		var expected bool
		l.mu.Lock()
		for conn, c := range l.clients {
			if !c.spoken && time.Since(c.since) < shutdownTimeout {
				expected = true
			} else if !c.spoken {
				cutOff(conn)
			}
		}
		l.mu.Unlock()
		if !expected || time.Now().After(giveUp) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func cutOff(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // its own Close may wait to send an alert
	}
	conn.Close()
}

// clientOf returns nil for a request to another server.
func clientOf(r *http.Request) *client {
	c, _ := r.Context().Value(clientKey{}).(*client)
	return c
}

func (c *client) markSpoken() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.spoken = true
}

// hold keeps c from being evicted until release is called.
func (c *client) hold() (release func()) {
	l := c.listener
	set := func(held bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.held, c.since = held, time.Now()
		c.reattach()
	}
	set(true)
	return func() { set(false) }
}

// detach leaves c out of the count until it is released.
func (c *client) detach() bool {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.detached || l.detached == MaxDetached {
		return c.detached
	}
	c.detached = true
	l.detached++
	wake.Up(l.left)
	return true
}

// reattach needs the listener's mutex.
func (c *client) reattach() {
	if c.detached {
		c.detached = false
		c.listener.detached--
	}
}
