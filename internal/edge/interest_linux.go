package edge

import "golang.org/x/sys/unix"

// An interest is what a loop wants to hear about a socket.
type interest uint8

const (
	// stale is never asked for, so the next rewatch replaces it.
	stale interest = iota
	// anyChange reports each change once. An idle or chatty flow needs no other,
	// and so no system call to change it.
	anyChange
	// noArrivals is for an end with a backlog, where every further segment would
	// wake the loop for nothing. The kernel takes EPOLLPRI for arrivals too.
	noArrivals
	// unreadBytes is reported for as long as there are some. A short splice does
	// not prove a socket empty, and this saves the further one that would.
	unreadBytes
)

var interestEvents = [...]uint32{
	anyChange:   unix.EPOLLET | unix.EPOLLRDHUP | unix.EPOLLOUT | unix.EPOLLIN | unix.EPOLLPRI,
	noArrivals:  unix.EPOLLET | unix.EPOLLRDHUP | unix.EPOLLOUT,
	unreadBytes: unix.EPOLLRDHUP | unix.EPOLLIN | unix.EPOLLPRI,
}

// interest decides what to hear about e, whose flow also has the other end. A FIN
// and urgent data stay ready, so to ask for unreadBytes then would spin the loop.
func (e *end) interest(other *end) interest {
	switch {
	case e.backlog != nil:
		return noArrivals
	case e.bulk > 0 && other.backlog == nil && !e.urgent && !e.finAhead && !e.finished:
		return unreadBytes
	}
	return anyChange
}

// watch also brings an event for whatever is ready, behind those of other flows.
func (f *epollFlow) watch(op uintptr, s side, i interest) unix.Errno {
	e := &f.ends[s]
	e.watched = i
	return f.loop.control(op, int32(e.socket), unix.EpollEvent{Events: interestEvents[i], Fd: f.index<<1 | int32(s), Pad: e.generation})
}

// rewatch brings the interest in side s up to date.
func (f *epollFlow) rewatch(s side) {
	e := &f.ends[s]
	if want := e.interest(&f.ends[s.other()]); f.state == forwarding && want != e.watched && f.watch(unix.EPOLL_CTL_MOD, s, want) != 0 {
		f.abort(s)
	}
}
