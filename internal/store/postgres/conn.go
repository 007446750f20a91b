package postgres

import (
	"context"
	"net"
	"time"
)

// stallTimeout is how long a server may leave a request unanswered. It outlasts
// any wait for the write lock.
const stallTimeout = 20 * time.Second

// keepAlive finds a server that has vanished while nothing was being asked.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3}

func dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return watch(conn), nil
}

// A watchedConn closes itself when a write gets no answer. A commit is never
// interrupted by a context, so a frozen server would hold it for ever.
type watchedConn struct {
	net.Conn
	stall *time.Timer
}

func watch(conn net.Conn) net.Conn {
	return &watchedConn{conn, time.AfterFunc(stallTimeout, func() { conn.Close() })}
}

func (c *watchedConn) Write(p []byte) (int, error) {
	c.stall.Reset(stallTimeout)
	return c.Conn.Write(p)
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.stall.Stop()
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.stall.Stop()
	return c.Conn.Close()
}
