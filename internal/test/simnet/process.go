package simnet

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A Process is one run of a program on a host. Its connections can be cut off
// from others, and end when it is killed.
type Process struct {
	network *Network
	ip      netip.Addr
	dead    atomic.Bool

	listeners []net.Listener // guarded by the network's lock
}

// Start returns a new process on the host with that address.
func (n *Network) Start(ip netip.Addr) *Process { return &Process{network: n, ip: ip} }

// DialContext is [Network.DialContext] from the process's host.
func (p *Process) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return p.network.dialName(ctx, p, network, addr)
}

// Listen is [Network.Listen], for an address of the process's host.
func (p *Process) Listen(_ context.Context, addr string) (net.Listener, error) {
	return p.ListenOver(addr, Options{})
}

// ListenOver is like Listen, and gives each connection that path.
func (p *Process) ListenOver(addr string, path Options) (net.Listener, error) {
	ln, err := p.network.listen(p, addr, path)
	if err == nil {
		p.network.mu.Lock()
		defer p.network.mu.Unlock()
		p.listeners = append(p.listeners, ln)
	}
	return ln, err
}

// Kill closes the process's sockets as a kernel would, with resets or as their Close would.
// Nothing that the program does afterwards reaches the network.
func (p *Process) Kill(reset bool) {
	n := p.network
	n.mu.Lock()
	p.dead.Store(true)
	listeners := p.listeners
	var conns []*Conn
	for _, s := range n.sockets {
		if s.owner == p {
			s.silenced.Store(true) // or the end of one could be announced on the next
			conns = append(conns, s.Conn)
		}
	}
	n.mu.Unlock()
	for _, c := range conns {
		_ = c.shut(reset || c.abortive.Load() || c.queued.Load()) // it may be closed already
	}
	for _, ln := range listeners {
		ln.Close()
	}
}

// Exec closes all of the process's sockets but keep, as the system call does. Those lose
// their deadlines, and a listener keeps the connections that wait in it.
func (p *Process) Exec(keep []syscall.Conn) {
	type descriptor interface {
		io.Closer
		syscall.Conn
		SetDeadline(time.Time) error
	}
	var open []descriptor
	p.network.mu.Lock()
	for _, s := range p.network.sockets {
		if s.owner == p && !s.queued.Load() {
			open = append(open, s.Conn)
		}
	}
	for _, ln := range p.listeners {
		open = append(open, ln.(*listener))
	}
	p.network.mu.Unlock()
	for _, d := range open {
		if slices.Contains(keep, syscall.Conn(d)) {
			_ = d.SetDeadline(time.Time{}) // a closed one stays so
		} else {
			d.Close()
		}
	}
}

// A socket is a process's end of a connection.
type socket struct {
	*Conn
	owner   *Process
	stalled bool
}

// A cut separates two hosts or, if b is zero, a from all others.
type cut struct{ a, b netip.Addr }

// Cut loses all packets between two hosts, or between a and every other if b is
// zero, until mend is called. Dials hang, and the connections of processes stall
// and then go on where they were.
func (n *Network) Cut(a, b netip.Addr) (mend func()) {
	n.changeCuts(cut{a, b}, 1)
	return sync.OnceFunc(func() { n.changeCuts(cut{a, b}, -1) })
}

func (n *Network) changeCuts(c cut, by int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cuts == nil {
		n.cuts = map[cut]int{}
	} else {
		close(n.recut)
	}
	n.cuts[c] += by
	n.recut = make(chan struct{})
	n.sockets = slices.DeleteFunc(n.sockets, func(s *socket) bool { return !s.stalled && s.closed.Load() })
	for _, s := range n.sockets {
		n.applyCuts(s)
	}
}

func (n *Network) apart(a, b netip.Addr) bool {
	return n.cuts[cut{a, b}]+n.cuts[cut{b, a}]+n.cuts[cut{a: a}]+n.cuts[cut{a: b}] > 0
}

func (n *Network) applyCuts(s *socket) {
	if apart := n.apart(s.local.Addr(), s.remote.Addr()); apart != s.stalled {
		s.stalled = apart
		s.in.stall(apart)
		s.out.stall(apart)
	}
}

// awaitPath returns whatever is at an address, once packets can get there.
func (n *Network) awaitPath(ctx context.Context, from netip.Addr, to netip.AddrPort) (server, error) {
	for ctx.Err() == nil {
		n.mu.Lock()
		s, apart, recut := n.servers[to], n.apart(from, to.Addr()), n.recut
		n.mu.Unlock()
		if !apart {
			return s, nil
		}
		select {
		case <-recut:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// adopt gives c to p, which may be nil. If p is dead, it resets c.
func (p *Process) adopt(c *Conn) {
	if p == nil {
		return
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.dead.Load() {
		c.abort()
		return
	}
	s := &socket{Conn: c, owner: p}
	n.sockets = append(n.sockets, s)
	n.applyCuts(s)
}
