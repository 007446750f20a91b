package edge

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
)

const (
	// After this many reads a busy flow lets the others have a turn.
	readsPerTurn = 8
	// Below this, copying costs less than a trip through a pipe.
	minSplice = 4 << 10
	// A flow goes back to copying after this many such splices in a row. One
	// alone is often just the tail of a large write.
	smallSplices = 2
)

type side uint8

const (
	clientSide side = iota
	originSide
)

func (s side) other() side { return s ^ 1 }

type flowState uint8

const (
	closed flowState = iota
	connecting
	forwarding
)

// An epollFlow is a flow on a loop, which uses it again once it is closed.
type epollFlow struct {
	flowRecord
	loop       *loop
	nextUnused *epollFlow
	ends       [2]end // by side
	index      int32
	state      flowState
	sweeps     uint8 // that the current connect has lasted
}

// An end is one socket of a flow, and the direction that starts from it.
type end struct {
	backlog    *backlog // nil unless the other socket is full
	socket     socket
	generation int32 // changes when the socket is closed, and tags its events

	watched  interest
	bulk     uint8 // the small splices that it may still make; at 0 it is copied
	readable bool  // no read has found it empty since its last event
	finAhead bool  // its FIN has arrived
	urgent   bool  // it has had urgent data, at which reads stop short
	finished bool  // its FIN has been passed on
	moved    bool  // since the last sweep
}

// A backlog is what was read from one end and did not fit into the other.
// Nothing more is read until it is gone: that is the back-pressure.
type backlog struct {
	bytes []byte
	pipe  *pipe // if not nil, holds the bytes instead
}

func (f *epollFlow) start(client socket, from netip.AddrPort) {
	f.flowRecord, f.state = flowRecord{client: from}, connecting
	f.ends[clientSide].socket, f.ends[originSide].socket = client, noSocket
	if f.watch(unix.EPOLL_CTL_ADD, clientSide, anyChange) != 0 {
		f.loop.edge.refuse(from, refusedDescriptors)
		f.reset()
		return
	}
	f.connect()
}

// connect starts connecting to the next origin, or resets the client.
func (f *epollFlow) connect() {
	for f.loop.edge.nextOrigin(&f.flowRecord) {
		s, err := fromEachBind(f.origin, func(local netip.Addr) (socket, error) {
			return startConnect(local, f.origin.addr)
		})
		if err == nil {
			f.ends[originSide].socket, f.sweeps = s, 0
			if f.watch(unix.EPOLL_CTL_ADD, originSide, anyChange) == 0 {
				return
			}
			f.closeEnd(originSide)
			err = unix.ENOMEM // or the limit on watches, which comes to the same
		}
		f.loop.edge.connectFailed(&f.flowRecord, err)
	}
	f.reset()
}

func (f *epollFlow) retryConnect(err error) {
	f.closeEnd(originSide)
	f.loop.edge.connectFailed(&f.flowRecord, err)
	f.connect()
}

func (f *epollFlow) checkConnectTimeout() {
	if f.sweeps++; time.Duration(f.sweeps)*sweepInterval > connectTimeout {
		f.retryConnect(unix.ETIMEDOUT)
	}
}

func (f *epollFlow) handle(s side, events uint32) {
	if events&unix.EPOLLERR != 0 {
		if f.state == connecting && s == originSide {
			f.retryConnect(f.ends[s].socket.failure())
		} else {
			f.abort(s)
		}
		return
	}
	e := &f.ends[s]
	e.readable = e.readable || events&unix.EPOLLIN != 0
	e.finAhead = e.finAhead || events&unix.EPOLLRDHUP != 0
	e.urgent = e.urgent || events&unix.EPOLLPRI != 0
	writable := events&unix.EPOLLOUT != 0

	switch {
	case f.state == forwarding:
		if writable && f.ends[s.other()].backlog != nil {
			f.flush(s.other())
			f.pump(s.other())
		}
		f.pump(s)
	case s == originSide && writable:
		f.greet()
		f.pump(clientSide)
		f.pump(originSide)
	}
	f.rewatch(clientSide)
	f.rewatch(originSide)
}

// greet sends the PROXY header, in one segment with the client's first bytes
// if they are here.
func (f *epollFlow) greet() {
	f.state = forwarding
	f.connected()
	for _, e := range f.ends {
		sock.PreferBBROn(int(e.socket))
	}
	header := proxyproto.Header{Source: f.client, Destination: f.loop.edge.addr}
	if header.Destination.Addr().IsUnspecified() {
		header.Destination = f.ends[clientSide].socket.localAddr()
	}
	f.copy(clientSide, len(header.AppendV2(f.loop.buf[:0])))
}

// pump moves bytes from side s until it has no more or the other side is full.
func (f *epollFlow) pump(s side) {
	e := &f.ends[s]
	for reads := 0; f.state == forwarding && e.readable && e.backlog == nil && !e.finished; reads++ {
		if reads == readsPerTurn {
			e.watched = stale
			return
		}
		if e.bulk == 0 || e.urgent || !f.splice(s) {
			f.copy(s, 0)
		}
	}
}

// copy reads from side s into the loop's buffer, after the prefix bytes that
// are there already, and sends it all on.
func (f *epollFlow) copy(s side, prefix int) {
	e, buf := &f.ends[s], f.loop.buf[:]
	n, errno := 0, unix.EAGAIN
	if e.readable {
		n, errno = e.socket.recv(buf[prefix:])
	}
	var flags uintptr
	switch {
	case errno == unix.EAGAIN:
		e.readable = false
	case errno != 0:
		f.abort(s)
		return
	case n == 0 && prefix == 0:
		f.finish(s)
		return
	case prefix+n == len(buf):
		e.bulk = smallSplices
	case e.finAhead:
		flags = unix.MSG_MORE // the FIN is next, and can share the segment
	default:
		// A short read has emptied the socket, and more will bring an event.
		e.readable = e.urgent
	}
	if prefix+n == 0 {
		return
	}
	f.count(s, n)
	if rest, ok := f.send(s, buf[:prefix+n], flags); ok && len(rest) > 0 {
		e.backlog = &backlog{bytes: append([]byte(nil), rest...)}
	}
}

// splice is copy through a pipe. It returns false if it did nothing.
func (f *epollFlow) splice(s side) bool {
	e, pool := &f.ends[s], &f.loop.pipes
	p := pool.get()
	if p == nil {
		return false
	}
	var errno unix.Errno
	p.held, errno = splice(int32(e.socket), p.w, pipeSize)
	if p.held == 0 {
		pool.put(p)
		if errno != 0 && errno != unix.EAGAIN {
			f.abort(s)
			return true
		}
		// Splice says the same at urgent data as when the socket is empty or
		// at its end. Urgent data brings an event; only a read proves the end.
		e.readable = errno == 0 || e.finAhead
		return !e.readable
	}
	if e.bulk--; p.held >= minSplice {
		e.bulk = smallSplices
	}
	e.readable = e.watched != unreadBytes
	f.count(s, p.held)
	if f.drain(s, p) && p.held > 0 {
		e.backlog = &backlog{pipe: p}
	} else {
		pool.put(p)
	}
	return true
}

// flush offers the backlog of side s to the other side again.
func (f *epollFlow) flush(s side) {
	e := &f.ends[s]
	b := e.backlog
	if b.pipe == nil {
		b.bytes, _ = f.send(s, b.bytes, 0)
	} else {
		f.drain(s, b.pipe)
	}
	if f.state == forwarding && b.size() == 0 {
		f.dropBacklog(e)
	}
}

// send passes b from side s to the other, and returns what did not fit. If it
// returns false, the flow is closed.
func (f *epollFlow) send(s side, b []byte, flags uintptr) (rest []byte, ok bool) {
	for len(b) > 0 {
		n, errno := f.ends[s.other()].socket.send(b, flags)
		if errno != 0 {
			return b, f.survives(s.other(), errno)
		}
		b, f.ends[s].moved = b[n:], true
	}
	return nil, true
}

// drain is send for the bytes in a pipe.
func (f *epollFlow) drain(s side, p *pipe) (ok bool) {
	for p.held > 0 {
		n, errno := splice(p.r, int32(f.ends[s.other()].socket), p.held)
		if errno != 0 {
			return f.survives(s.other(), errno)
		}
		p.held, f.ends[s].moved = p.held-n, true
	}
	return true
}

// survives aborts the flow after a failed write to side s, unless that side is
// only full.
func (f *epollFlow) survives(s side, errno unix.Errno) bool {
	if errno != unix.EAGAIN {
		f.abort(s)
	}
	return errno == unix.EAGAIN
}

func (f *epollFlow) count(s side, n int) {
	if count := &f.loop.edge.count; s == clientSide {
		count.fromClient.Add(uint64(n))
	} else {
		count.fromOrigin.Add(uint64(n))
	}
}

// finish passes on the FIN from side s. The second FIN closes the flow.
func (f *epollFlow) finish(s side) {
	e, other := &f.ends[s], &f.ends[s.other()]
	e.finished, e.moved = true, true
	if other.finished {
		e.socket.resetOnClose(false)
		other.socket.resetOnClose(false)
		f.close()
	} else if other.socket.closeWrite() != 0 {
		f.abort(s.other())
	}
}

// abort passes on the failure of side s. What that side said last, which may
// be why it left, goes ahead of the RST if it can do so at once.
func (f *epollFlow) abort(s side) {
	if e := &f.ends[s]; f.state == forwarding && e.backlog == nil {
		if n, _ := e.socket.recv(f.loop.buf[:]); n > 0 {
			f.count(s, n)
			f.ends[s.other()].socket.send(f.loop.buf[:n], 0)
		}
	}
	f.loop.edge.count.aborted.Add(1)
	f.reset()
}

// reset has only to close: sockets send a RST unless finish has said otherwise.
func (f *epollFlow) reset() { f.close() }

func (f *epollFlow) close() {
	f.closeEnd(clientSide)
	f.closeEnd(originSide)
	f.loop.edge.release(&f.flowRecord)
	f.flowRecord, f.state = flowRecord{}, closed
	f.nextUnused, f.loop.unused = f.loop.unused, f
}

func (f *epollFlow) closeEnd(s side) {
	e := &f.ends[s]
	if e.socket != noSocket {
		e.socket.close()
	}
	f.dropBacklog(e)
	*e = end{socket: noSocket, generation: e.generation + 1}
}

func (f *epollFlow) dropBacklog(e *end) {
	if e.backlog != nil && e.backlog.pipe != nil {
		f.loop.pipes.put(e.backlog.pipe)
	}
	e.backlog = nil
}

func (b *backlog) size() int {
	switch {
	case b == nil:
		return 0
	case b.pipe != nil:
		return b.pipe.held
	}
	return len(b.bytes)
}

func (f *epollFlow) record() *flowRecord { return &f.flowRecord }

func (f *epollFlow) progress() (moved, stuck bool) {
	for i := range f.ends {
		e := &f.ends[i]
		moved, stuck = moved || e.moved, stuck || !e.moved && e.backlog != nil
		e.moved = false
	}
	return moved, stuck
}

func (f *epollFlow) held() (n int64) {
	for _, e := range f.ends {
		n += int64(e.backlog.size()) + e.socket.queued()
	}
	return n
}
