package control

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// A channel carries calls across a network. Its connection has TLS on it, and so cannot be
// handed over. But its link can, and the client then dials another connection, which
// waits in the listener's queue until the successor takes it. Each connection begins
// with the channel's ID, and then ATTACH frames are exchanged as on an agent's carrier.
const (
	// channelGrace is for a successor that has a database to migrate.
	channelGrace = time.Minute
	// maxRedials is for a connection that the old process took as it stopped, and for a load
	// balancer that tries its other gateways first. One that has crashed refuses them at once.
	maxRedials = 8
	// redialGap keeps a peer that drops every connection from causing a busy loop.
	redialGap = 10 * time.Millisecond
)

type channelID [16]byte

// A Redial makes another connection to the same server. Its context ends with the channel.
type Redial func(context.Context) (net.Conn, error)

var clientConfig = link.Config{Side: link.AgentSide, Channel: true, Grace: channelGrace}

// OpenChannel makes calls over conn, which leads to [Channels.Serve].
func OpenChannel(conn net.Conn, redial Redial) *Client {
	c := &Client{link: link.New(clientConfig), done: make(chan struct{})}
	rand.Read(c.id[:])
	go func() {
		defer close(c.done)
		attached, err := c.carry(conn)
		if attached {
			err = c.reconnect(redial, err)
		}
		c.lose(err)
	}()
	return c
}

// reconnect finds one connection after another, and returns why the last was lost.
func (c *Client) reconnect(redial Redial, lost error) error {
	for failures := 0; failures < maxRedials && c.Context().Err() == nil; failures++ {
		conn, err := redial(c.Context())
		if errno.Timeout(err) {
			break
		} else if err != nil {
			continue
		}
		if attached, err := c.carry(conn); attached && c.Context().Err() == nil {
			failures, lost = -1, err
			time.Sleep(redialGap)
		}
	}
	return lost
}

// carry runs the link on conn, and reports whether the server took that.
func (c *Client) carry(conn net.Conn) (attached bool, err error) {
	var carrier *link.Carrier
	if _, err = conn.Write(c.id[:]); err == nil {
		carrier, err = c.link.Attach(link.Path{Conn: conn, Remote: conn.RemoteAddr()})
	}
	if err != nil {
		conn.Close()
		return false, link.NetworkError(err)
	}
	c.carriers.Add(1)
	err = carrier.Run()
	return carrier.Attached(), err
}

func (c *Client) lose(cause error) {
	c.link.Close(&holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: " + cause.Error()})
}

// Connection returns a number that is the same for as long as the client's connection is,
// and 0 while it is between two.
func (c *Client) Connection() int64 {
	if !c.link.State().Attached {
		return 0
	}
	return 1 + c.carriers.Load()
}

// A savedClient is read by later releases, by the names of its fields.
type savedClient[T any] struct {
	ID    channelID
	About T
}

// SaveChannel freezes c for the successor, if it is a channel, and tells the server to
// wait for that. Close then returns once the server has heard.
func SaveChannel[T any](p *handover.Process, kind string, about T, c *Client) {
	if c.id != (channelID{}) {
		handover.SaveLink(p, kind, savedClient[T]{c.id, about}, c.link, nil)
	}
}

// RestoreChannels gives adopt each channel that the predecessor has saved under kind,
// and the calls that are open on it.
func RestoreChannels[T any](p *handover.Process, kind string, redial func(T) Redial, adopt func(T, *Client, []*link.Stream)) {
	for _, saved := range handover.Links[savedClient[T]](p, kind) {
		c := &Client{link: saved.Restore(clientConfig), id: saved.About.ID, done: make(chan struct{})}
		go func() {
			defer close(c.done)
			c.lose(c.reconnect(redial(saved.About.About), errors.New("the other end has gone during a reload")))
		}()
		adopt(saved.About.About, c, saved.Streams())
	}
}
