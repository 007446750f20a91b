package bridge

import (
	"context"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/accept"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
)

// openTimeout bounds the wait of a local client while no stream can be had.
const openTimeout = 30 * time.Second

// descriptorPoll is how soon a waiting client gets a descriptor that was freed.
const descriptorPoll = 20 * time.Millisecond

// Forward joins each connection of ln to one from open, and resets the
// connection if open fails. While descriptors are short, clients wait in ln's
// queue. When ctx ends it closes ln, gives the bridges a moment to finish, and
// resets those that have not. The context of open names the client as the opener.
func Forward(ctx context.Context, ln net.Listener, log *slog.Logger, open func(context.Context) (net.Conn, error)) {
	Serve(ctx, ln, log, func(conn net.Conn) { forward(ctx, Of(conn), log, open) })
}

// OpenFor calls open on behalf of a local client.
func OpenFor(ctx context.Context, local End, open func(context.Context) (net.Conn, error)) (End, error) {
	user, known := sock.PeerUser(ConnOf(local))
	if !known {
		user = "unknown client"
	}
	ctx, cancel := context.WithTimeout(link.WithOpener(ctx, user), openTimeout)
	defer cancel()
	far, err := open(ctx)
	if err != nil {
		return nil, err
	}
	return Of(far), nil
}

// Serve runs handle for each connection of ln, as far as descriptors allow. When ctx
// ends it closes ln, and waits for the handlers.
func Serve(ctx context.Context, ln net.Listener, log *slog.Logger, handle func(net.Conn)) {
	var bridges sync.WaitGroup
	defer bridges.Wait()
	accept.Loop(ctx, ln, log, func(conn net.Conn) {
		if !sock.Bridged.Allows(conn) { // the last descriptor went elsewhere during Accept
			conn = holdBack(ctx, conn, log)
		}
		if conn != nil {
			bridges.Go(func() { handle(conn) })
		}
		awaitDescriptor(ctx, log)
	})
}

// holdBack has a client wait as if it were still in the queue, and returns it on a
// descriptor that it may keep. It returns nil if the client had to be dropped.
func holdBack(ctx context.Context, conn net.Conn, log *slog.Logger) net.Conn {
	var file *os.File
	if socket, ok := conn.(interface{ File() (*os.File, error) }); ok {
		// The first copy keeps the second off a descriptor that has come free meanwhile.
		if first, err := socket.File(); err == nil {
			file, _ = socket.File() // nil if even the reserve is used up
			first.Close()
		}
	}
	if file == nil {
		sock.Abort(conn)
		return nil
	}
	defer file.Close()
	for conn.Close(); ; time.Sleep(descriptorPoll) {
		awaitDescriptor(ctx, log)
		moved, err := net.FileConn(file)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil
		case err != nil:
		case sock.Bridged.Allows(moved) || ctx.Err() != nil:
			return moved
		default:
			moved.Close()
		}
	}
}

func awaitDescriptor(ctx context.Context, log *slog.Logger) {
	if sock.Bridged.Available() {
		return
	}
	log.Warn("new clients must wait for lack of descriptors", "limit", sock.DescriptorLimit())
	for ctx.Err() == nil && !sock.Bridged.Available() {
		time.Sleep(descriptorPoll)
	}
}

func forward(ctx context.Context, local End, log *slog.Logger, open func(context.Context) (net.Conn, error)) {
	far, err := OpenFor(ctx, local, open)
	if err != nil {
		log.Warn("cannot open a stream", "reason", holdfast.ReasonOf(err), "error", err)
		local.Abort(err)
		return
	}
	if err := JoinContext(ctx, local, far); err != nil {
		log.Debug("stream failed", "reason", holdfast.ReasonOf(err), "error", err)
	}
}
