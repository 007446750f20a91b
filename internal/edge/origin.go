package edge

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// An origin is one address that flows are forwarded to.
type origin struct {
	number int // see [OriginStats.Number]
	addr   netip.AddrPort
	binds  []netip.Addr
	seed   uint64

	down    atomic.Bool               // new flows go elsewhere if they can
	dead    atomic.Bool               // down, and past the benefit of the doubt
	removed atomic.Pointer[time.Time] // when it left the configuration, or nil

	turn                           atomic.Uint32 // spreads flows over binds
	flows                          atomic.Int64
	connectFailures, checkFailures atomic.Uint64
}

func newOrigin(addr netip.AddrPort, binds []netip.Addr) *origin {
	return &origin{addr: addr, binds: binds, seed: mix(hashAddr(addr.Addr()) + uint64(addr.Port()))}
}

// dial connects to o from one of its bind addresses.
func (o *origin) dial(ctx context.Context) (*net.TCPConn, error) {
	return fromEachBind(o, func(local netip.Addr) (*net.TCPConn, error) {
		d := net.Dialer{KeepAlive: -1}
		if local.IsValid() {
			d.LocalAddr, d.Control = &net.TCPAddr{IP: local.AsSlice()}, controlBind
		}
		c, err := d.DialContext(ctx, "tcp", o.addr.String())
		if err != nil {
			return nil, err
		}
		return c.(*net.TCPConn), nil
	})
}

// An originTable is an unchanging view of the origins.
type originTable struct {
	active []*origin
	all    []*origin // active ones, then removed ones that still have flows
}

// choose returns the origin for client, leaving out those in tried, or nil.
// Healthy origins come first. Among equals it is a rendezvous hash: every edge
// gives the same answer, and losing an origin moves no other origin's clients.
func (t *originTable) choose(client netip.Addr, tried []*origin) *origin {
	const healthyBit = 1 << 63
	var (
		key       = hashAddr(client)
		best      *origin
		bestScore uint64
	)
	for _, o := range t.active {
		score := mix(key^o.seed) &^ healthyBit
		if !o.down.Load() {
			score |= healthyBit
		}
		if (best == nil || score > bestScore) && !slices.Contains(tried, o) {
			best, bestScore = o, score
		}
	}
	return best
}

func (t *originTable) anyHealthy() bool {
	return slices.ContainsFunc(t.active, func(o *origin) bool { return !o.down.Load() })
}

// hashAddr must not change between releases, or a fleet of mixed edges would
// disagree about where a client belongs.
func hashAddr(addr netip.Addr) uint64 {
	b := addr.As16()
	return mix(mix(binary.BigEndian.Uint64(b[:8])) + binary.BigEndian.Uint64(b[8:]))
}

// mix is the finalizer of SplitMix64: every bit of x affects every bit of the
// result.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
