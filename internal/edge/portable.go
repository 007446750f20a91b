package edge

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
)

// A goroutine holds its buffer while it waits, so it waits with a small one and
// borrows a large one only while reads come back full.
const (
	smallBuffer = 2 << 10
	largeBuffer = 64 << 10
)

// keepAlive finds clients that vanished, which nothing else does when the idle
// reset is off.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Minute, Interval: 30 * time.Second, Count: 4}

// portableEngine forwards with the net package and two goroutines per flow.
type portableEngine struct {
	edge    *Edge
	ln      *net.TCPListener
	buffers sync.Pool // of *[largeBuffer]byte

	mu    sync.Mutex
	flows map[*portableFlow]struct{}
}

func newPortableEngine(e *Edge, ln *net.TCPListener) (engine, error) {
	return &portableEngine{edge: e, ln: ln, flows: map[*portableFlow]struct{}{}}, nil
}

func (p *portableEngine) stopAccepting() { p.ln.Close() }

func (p *portableEngine) sweep(visit func(flow)) {
	p.mu.Lock()
	flows := slices.Collect(maps.Keys(p.flows))
	p.mu.Unlock()
	for _, f := range flows {
		if !f.up.reading() && f.down.dstBroken() || !f.down.reading() && f.up.dstBroken() {
			p.abort(f)
		} else {
			visit(f)
		}
	}
}

// abort passes on the failure of either side of f.
func (p *portableEngine) abort(f *portableFlow) {
	if f.end(0) {
		p.edge.count.aborted.Add(1)
	}
}

func (p *portableEngine) run(ctx context.Context) error {
	var flows sync.WaitGroup
	defer flows.Wait()
	defer p.ln.Close()
	defer context.AfterFunc(ctx, p.stopAccepting)()
	var reserve reservedFD
	reserve.hold()
	defer reserve.release()

	for {
		conn, err := p.accept(ctx, &reserve)
		switch {
		case errors.Is(err, net.ErrClosed):
			<-ctx.Done()
			return nil
		case err != nil:
			p.edge.log.Warn("cannot accept", "error", err)
			sleep(ctx, sweepInterval)
			reserve.hold()
		case !reserve.hold():
			p.edge.shed(sock.AddrPort(conn.RemoteAddr()))
			sock.Abort(conn)
			reserve.hold()
		case !p.edge.admit(sock.AddrPort(conn.RemoteAddr())):
			sock.Abort(conn)
		default:
			flows.Go(func() { p.serve(ctx, conn) })
		}
	}
}

// accept gives up the reserved descriptor for a client, if there is no other. It does so
// only for a glance: during a long wait, a flow would take it for good.
func (p *portableEngine) accept(ctx context.Context, reserve *reservedFD) (*net.TCPConn, error) {
	const rest, glance = 20 * time.Millisecond, time.Millisecond
	for {
		conn, err := p.ln.AcceptTCP()
		if shortage(err) != refusedDescriptors { // which it may be though no client waits
			return conn, err
		}
		if sleep(ctx, rest); !reserve.release() {
			return nil, err
		}
		// Setting a deadline fails only on a closed listener, which AcceptTCP reports.
		_ = p.ln.SetDeadline(time.Now().Add(glance))
		conn, err = p.ln.AcceptTCP()
		_ = p.ln.SetDeadline(time.Time{})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		reserve.hold()
	}
}

func (p *portableEngine) serve(ctx context.Context, client *net.TCPConn) {
	f := &portableFlow{flowRecord: flowRecord{client: sock.AddrPort(client.RemoteAddr())}}
	defer p.edge.release(&f.flowRecord)
	// These fail only on a broken connection, which the first read reports.
	_ = client.SetLinger(0)
	_ = client.SetKeepAliveConfig(keepAlive)

	origin := p.connect(ctx, &f.flowRecord)
	if origin == nil {
		client.Close()
		return
	}
	_ = origin.SetLinger(0)
	sock.PreferBBR(client)
	sock.PreferBBR(origin)
	f.up.src, f.up.dst, f.up.total = client, origin, &p.edge.count.fromClient
	f.down.src, f.down.dst, f.down.total = origin, client, &p.edge.count.fromOrigin

	p.mu.Lock()
	p.flows[f] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		delete(p.flows, f)
		p.mu.Unlock()
	}()
	defer context.AfterFunc(ctx, f.reset)()
	p.forward(f)
}

// connect returns a connection to the best origin that takes one, or nil.
func (p *portableEngine) connect(ctx context.Context, rec *flowRecord) *net.TCPConn {
	for p.edge.nextOrigin(rec) {
		attempt, cancel := context.WithTimeout(ctx, connectTimeout)
		conn, err := rec.origin.dial(attempt)
		cancel()
		if err == nil {
			rec.connected()
			return conn
		}
		if ctx.Err() != nil {
			break
		}
		p.edge.connectFailed(rec, err)
	}
	return nil
}

// forward runs f to its end, and closes its sockets.
func (p *portableEngine) forward(f *portableFlow) {
	abortIf := func(err error) {
		if err != nil {
			p.abort(f)
		}
	}
	header := proxyproto.Header{Source: f.client, Destination: sock.AddrPort(f.up.src.LocalAddr())}
	_, err := f.up.dst.Write(header.AppendV2(nil))
	abortIf(err)

	var down sync.WaitGroup
	down.Go(func() { abortIf(p.copy(f, &f.down, &f.up)) })
	abortIf(p.copy(f, &f.up, &f.down))
	down.Wait()
	f.end(-1)
}

// copy moves one direction's bytes, and then its FIN.
func (p *portableEngine) copy(f *portableFlow, d, reverse *direction) error {
	var large *[largeBuffer]byte
	small := make([]byte, smallBuffer)
	for buf := small; ; {
		n, err := d.src.Read(buf)
		if errors.Is(err, io.EOF) {
			// A reset is reported once. If the reverse direction's write took
			// that report, this EOF is not a FIN, and src may be closed by now.
			if reverse.dstBroken() || f.ended.Load() {
				return io.ErrUnexpectedEOF
			}
			d.finished.Store(true)
			d.moved.Store(true)
			return d.dst.CloseWrite()
		}
		if err != nil {
			return err
		}
		if err := d.write(buf[:n]); err != nil {
			return err
		}
		switch {
		case large == nil && n == len(small):
			if large, _ = p.buffers.Get().(*[largeBuffer]byte); large == nil {
				large = new([largeBuffer]byte)
			}
			buf = large[:]
		case large != nil && n < len(small):
			p.buffers.Put(large)
			large, buf = nil, small
		}
	}
}

type portableFlow struct {
	flowRecord
	up, down direction
	ended    atomic.Bool
}

type direction struct {
	src, dst *net.TCPConn
	total    *atomic.Uint64

	waiting  atomic.Int64 // bytes in the write that is under way
	moved    atomic.Bool  // since the last sweep
	finished atomic.Bool  // src has sent a FIN
}

func (d *direction) write(b []byte) error {
	d.total.Add(uint64(len(b)))
	d.waiting.Store(int64(len(b)))
	_, err := d.dst.Write(b)
	d.waiting.Store(0)
	d.moved.Store(true)
	return err
}

// reading reports whether a goroutine is at hand to notice if src is reset.
func (d *direction) reading() bool { return !d.finished.Load() && d.waiting.Load() == 0 }

// dstBroken reports whether dst is gone although it was never sent a FIN.
func (d *direction) dstBroken() bool { return sock.Disconnected(d.dst) && !d.finished.Load() }

func (f *portableFlow) record() *flowRecord { return &f.flowRecord }

func (f *portableFlow) progress() (moved, stuck bool) {
	up, down := f.up.moved.Swap(false), f.down.moved.Swap(false)
	return up || down, !up && f.up.waiting.Load() > 0 || !down && f.down.waiting.Load() > 0
}

func (f *portableFlow) held() int64 {
	waiting := f.up.waiting.Load() + f.down.waiting.Load()
	return waiting + queuedIn(f.up.src, waiting > 0) + queuedIn(f.up.dst, waiting > 0)
}

func (f *portableFlow) reset() { f.end(0) }

// end closes both sockets, with a RST if linger is 0 and gracefully if it is
// negative. Only the first call does anything, and returns true.
func (f *portableFlow) end(linger int) bool {
	if f.ended.Swap(true) {
		return false
	}
	for _, c := range []*net.TCPConn{f.up.src, f.up.dst} {
		_ = c.SetLinger(linger) // fails only if there is nobody left to tell
		c.Close()
	}
	return true
}
