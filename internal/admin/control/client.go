package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/link"
)

// answerTime is how long a daemon may take to take up a call. It needs nothing
// but its scheduler for that, so one that is later is frozen.
const answerTime = 10 * time.Second

// ErrNotRunning reports that no daemon serves a directory.
var ErrNotRunning = errors.New("no daemon is running")

// ErrNotTaken matches every failure of a call whose request no daemon has seen.
var ErrNotTaken = errors.New("the call was not taken")

type notTaken struct{ error }

func (e notTaken) Unwrap() []error { return []error{e.error, ErrNotTaken} }

// A Client is a command's end of the socket. Calls may run concurrently.
type Client struct {
	link *link.Link
	done chan struct{}

	// Only of a channel.
	id       channelID
	carriers atomic.Int64
}

// Dial connects to the daemon that owns dir.
func Dial(dir string) (*Client, error) {
	wasRunning := announced(dir)
	var conn net.Conn
	err := withSocketPath(dir, func(path string) (err error) {
		conn, err = net.Dial("unix", path)
		return err
	})
	if err == nil {
		return NewClient(conn), nil
	}
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		err = number // the path may be a stand-in
	}
	switch {
	case errno.Is(err, errno.Denied):
		return nil, fmt.Errorf("reach the daemon in %s: %w%s", dir, fs.ErrPermission, whoMay(dir))
	case !errno.Is(err, errno.NoServer): // a full backlog, or our own lack of descriptors, says nothing of the daemon
		return nil, fmt.Errorf("reach the daemon in %s: %w", dir, err)
	case wasRunning && announced(dir): // neither starting nor stopping
		return nil, fmt.Errorf("a daemon is running in %s, but has no control socket: its log says why, unless the socket was deleted; restart it", dir)
	}
	return nil, fmt.Errorf("%w in %s", ErrNotRunning, dir)
}

// whoMay names the user whose files bar the way to the socket.
func whoMay(dir string) string {
	for _, path := range []string{filepath.Join(dir, socketDir, socketName), filepath.Join(dir, socketDir), dir} {
		if uid, ok := ownerOf(path); ok {
			return fmt.Sprintf(": %s belongs to user %d, and this is user %d", path, uid, os.Geteuid())
		}
	}
	return ""
}

// NewClient makes calls over conn, which leads to [Server.Serve].
func NewClient(conn net.Conn) *Client {
	l, carrier := link.Local(link.Config{Side: link.AgentSide}, conn)
	c := &Client{link: l, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		_ = carrier.Run() // its calls learn why it ended
	}()
	return c
}

// Context ends when the daemon goes, with the reason as its cause.
func (c *Client) Context() context.Context { return c.link.Context() }

// KeepAlive runs [link.Link.KeepAlive], for a connection that crosses a network.
func (c *Client) KeepAlive() { c.link.KeepAlive() }

// Flush waits until the daemon has all that was written, or has gone.
func (c *Client) Flush(ctx context.Context) { c.link.Drain(ctx) }

// Close fails the calls that are still open.
func (c *Client) Close() error {
	c.Abort(&holdfast.Error{Reason: holdfast.Reset, Detail: "the command has ended"})
	return nil
}

// Abort is like Close, for a reason that both ends of each call are given.
func (c *Client) Abort(why error) {
	c.link.Close(why)
	<-c.done
}

// Calls returns how many calls are open.
func (c *Client) Calls() int { return c.link.State().Streams }

// Start begins a call and returns its first reply. The caller must close the
// stream, which ctx no longer governs.
func Start[Reply, Req any](ctx context.Context, c *Client, op Op, req Req) (reply Reply, _ *link.Stream, err error) {
	opening, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	call, err := c.link.Open(opening, string(op))
	if err != nil {
		if ctx.Err() == nil && opening.Err() != nil {
			err = fmt.Errorf("the daemon has not answered for %v", answerTime)
		}
		return reply, nil, notTaken{err}
	}
	stop := context.AfterFunc(ctx, func() { call.Abort(ctx.Err()) })
	if err = Send(call, req); err == nil {
		reply, err = Receive[Reply](call)
	}
	if !stop() {
		err = ctx.Err()
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("the daemon sent no reply")
	}
	if err != nil {
		call.Close()
		return reply, nil, err
	}
	return reply, call, nil
}

// Ask makes a call that has one reply.
func Ask[Reply, Req any](ctx context.Context, c *Client, op Op, req Req) (Reply, error) {
	reply, call, err := Start[Reply](ctx, c, op, req)
	if err == nil {
		call.Close()
	}
	return reply, err
}

// Call is like [Ask], on a connection of its own to the daemon that owns dir.
func Call[Reply, Req any](ctx context.Context, dir string, op Op, req Req) (reply Reply, err error) {
	c, err := Dial(dir)
	if err != nil {
		return reply, notTaken{err}
	}
	defer c.Close()
	return Ask[Reply](ctx, c, op, req)
}
