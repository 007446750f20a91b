package sock

import (
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Poller waits for bytes on any number of sockets with one goroutine, which it has
// only while it watches some. The zero value is ready for use.
type Poller struct {
	mu      sync.Mutex
	epoll   *os.File // nil without watches
	epollFD int
	watches map[int32]*Watch // by descriptor
}

// A Watch is a socket in a [Poller]. It reads and writes without ever waiting, for
// one goroutine at a time.
type Watch struct {
	poller *Poller
	conn   syscall.RawConn
	fd     int32
	ready  func()

	// The system call in progress is kept here, since a closure would be garbage.
	call  func(fd uintptr)
	trap  uintptr
	buf   []byte
	n     uintptr
	errno unix.Errno
}

// Watch has ready called when something arrives on conn. That must not block, and must
// either read until [ErrWouldBlock] or stop the watch. Calls may overlap, and may come
// after the stop. Watch returns nil unless conn is a bare TCP socket that can be watched.
func (p *Poller) Watch(conn net.Conn, ready func()) *Watch {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	w := &Watch{poller: p, conn: raw, ready: ready}
	w.call = w.syscall

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.epoll == nil && p.open() != nil {
		return nil
	}
	defer p.closeIfUnused()
	if p.control(unix.EPOLL_CTL_ADD, w) != nil {
		return nil
	}
	p.watches[w.fd] = w
	return w
}

// Stop ends the watch, and leaves the socket open.
func (w *Watch) Stop() {
	p := w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watches[w.fd] == w { // or else it was closed, and another has its descriptor
		_ = p.control(unix.EPOLL_CTL_DEL, w) // a closed socket has left by itself
		delete(p.watches, w.fd)
		p.closeIfUnused()
	}
}

func (p *Poller) control(op int, w *Watch) (err error) {
	closed := w.conn.Control(func(fd uintptr) {
		w.fd = int32(fd)
		err = unix.EpollCtl(p.epollFD, op, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: w.fd})
	})
	return cmp.Or(closed, err)
}

// open puts an epoll instance into Go's own poller, so that no thread waits for it.
func (p *Poller) open() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(fd, true) // or else the next step fails
	epoll := os.NewFile(uintptr(fd), "epoll")
	pollable := epoll.SetReadDeadline(time.Time{})
	raw, err := epoll.SyscallConn()
	if err := cmp.Or(pollable, err); err != nil {
		epoll.Close()
		return err
	}
	p.epoll, p.epollFD, p.watches = epoll, fd, map[int32]*Watch{}
	go func() {
		defer epoll.Close()
		_ = raw.Read(p.dispatch) // until closeIfUnused
	}()
	return nil
}

// closeIfUnused leaves the closing to the poller's goroutine, which may be its caller.
func (p *Poller) closeIfUnused() {
	if len(p.watches) == 0 {
		_ = p.epoll.SetReadDeadline(time.Now()) // open has tried that
		p.epoll, p.watches = nil, nil
	}
}

// Help serves a batch of the sockets that are ready, on the caller's goroutine. The
// scheduler gives the poller's own no more time than any other, however many sockets it
// stands for. So work that comes in crowds, and may wait, calls this first.
func (p *Poller) Help() {
	p.mu.Lock()
	epoll := p.epoll
	p.mu.Unlock()
	if raw, err := epoll.SyscallConn(); err == nil { // which fails for nil
		_ = raw.Control(func(fd uintptr) { p.serveBatch(fd) }) // or the last watch has just ended
	}
}

// dispatch serves the sockets that are ready, and asks to wait for more.
func (p *Poller) dispatch(epoll uintptr) (done bool) {
	for p.serveBatch(epoll) {
	}
	return false
}

// serveBatch reports whether more sockets may be ready.
func (p *Poller) serveBatch(epoll uintptr) (more bool) {
	var events [64]unix.EpollEvent
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
	if errno != 0 { // with no timeout it is not even interrupted
		return false
	}
	for _, event := range events[:n] {
		p.mu.Lock()
		w := p.watches[event.Fd]
		p.mu.Unlock()
		if w != nil {
			w.ready()
		}
	}
	return int(n) == len(events)
}

// Read fails with [ErrWouldBlock] if nothing has arrived.
func (w *Watch) Read(p []byte) (int, error) {
	n, err := w.transfer(unix.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

// Write fails unless the socket has room for all of p.
func (w *Watch) Write(p []byte) (int, error) {
	n, err := w.transfer(unix.SYS_WRITE, p)
	if n < len(p) && err == nil {
		return n, io.ErrShortWrite
	}
	return n, err
}

func (w *Watch) transfer(trap uintptr, p []byte) (int, error) {
	w.trap, w.buf = trap, p
	closed := w.conn.Control(w.call)
	w.buf = nil
	switch {
	case closed != nil:
		return 0, closed
	case w.errno != 0:
		return 0, w.errno
	}
	return int(w.n), nil
}

// syscall does not tell the scheduler, which in an idle process would wake its
// monitor thread each time.
func (w *Watch) syscall(fd uintptr) {
	w.n, _, w.errno = unix.RawSyscall(w.trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(w.buf))), uintptr(len(w.buf)))
}

// ErrWouldBlock is temporary, so crypto/tls can go on reading after it.
const ErrWouldBlock = unix.EAGAIN
