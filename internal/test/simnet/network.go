package simnet

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

const (
	firstEphemeralPort = 32768
	// backlog is how many connections may wait for Accept. Further dials wait.
	backlog = 1024
)

// A dial that is no [Process]'s comes from one of these.
var (
	clientV4 = netip.MustParseAddr("192.0.2.1")
	clientV6 = netip.MustParseAddr("2001:db8:c::1")
)

// Network is a set of listeners, edges and DNS records. The zero value is an
// empty network.
type Network struct {
	mu        sync.Mutex
	servers   map[netip.AddrPort]server
	records   map[string][]netip.Addr
	refuseDNS bool
	portsUsed int
	sockets   []*socket
	cuts      map[cut]int
	recut     chan struct{} // closed and replaced when cuts change
}

// server is whatever answers a dial.
type server interface {
	connect(ctx context.Context, from netip.AddrPort) (*Conn, error)
}

// Listen listens on an "ip:port". Port 0 picks one.
func (n *Network) Listen(addr string) (net.Listener, error) { return n.listen(nil, addr, Options{}) }

func (n *Network) listen(owner *Process, addr string, path Options) (net.Listener, error) {
	at, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	if at.Port() == 0 {
		at = n.ephemeral(at.Addr())
	}
	l := &listener{network: n, owner: owner, addr: at, path: path, pending: make(chan *Conn, backlog), closed: make(chan struct{})}
	l.expired = make(chan struct{})
	if !n.bind(at, l) {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: l.Addr(), Err: syscall.EADDRINUSE}
	}
	return l, nil
}

// DialContext connects to a "host:port", trying a name's addresses in order.
// A dial to a listener takes no time, and neither does a refusal.
func (n *Network) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return n.dialName(ctx, nil, network, addr)
}

func (n *Network) dialName(ctx context.Context, owner *Process, network, addr string) (net.Conn, error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if owner != nil && owner.dead.Load() {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
	}
	ips, err := n.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		from := clientV4
		if owner != nil {
			from = owner.ip
		} else if ip.Is6() {
			from = clientV6
		}
		var c *Conn
		if c, err = n.dial(ctx, from, netip.AddrPortFrom(ip, uint16(port))); err == nil {
			owner.adopt(c)
			return c, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: err}
}

func (n *Network) dial(ctx context.Context, from netip.Addr, to netip.AddrPort) (*Conn, error) {
	s, err := n.awaitPath(ctx, from, to)
	if err != nil {
		return nil, err
	}
	if s == nil {
		return nil, syscall.ECONNREFUSED
	}
	return s.connect(ctx, n.ephemeral(from))
}

// SetRecords replaces the addresses of host. It panics on a malformed one.
func (n *Network) SetRecords(host string, ips ...string) {
	addrs := make([]netip.Addr, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.MustParseAddr(ip)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.records == nil {
		n.records = make(map[string][]netip.Addr)
	}
	n.records[host] = addrs
}

// RefuseDNS sets whether every lookup of a name fails.
func (n *Network) RefuseDNS(refuse bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refuseDNS = refuse
}

// LookupNetIP is as in net.Resolver. It keeps the order given to SetRecords.
func (n *Network) LookupNetIP(_ context.Context, network, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.refuseDNS {
		return nil, &net.DNSError{Err: "server misbehaving", Name: host, IsTemporary: true}
	}
	ips := slices.DeleteFunc(slices.Clone(n.records[host]), func(ip netip.Addr) bool {
		return network == "ip4" && !ip.Is4() || network == "ip6" && !ip.Is6()
	})
	if len(ips) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return ips, nil
}

func (n *Network) ephemeral(ip netip.Addr) netip.AddrPort {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.portsUsed++
	return netip.AddrPortFrom(ip, uint16(firstEphemeralPort+n.portsUsed%(1<<16-firstEphemeralPort)))
}

// bind reports whether addr was free.
func (n *Network) bind(addr netip.AddrPort, s server) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.servers[addr] != nil {
		return false
	}
	if n.servers == nil {
		n.servers = make(map[netip.AddrPort]server)
	}
	n.servers[addr] = s
	return true
}
