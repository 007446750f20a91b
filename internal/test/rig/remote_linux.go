package rig

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Distance is what packets go through in each direction between two hosts.
type Distance struct {
	Delay time.Duration
	Loss  float64 // the share of packets that is dropped
}

// RemoteDevice is the interface at each end of [Host.Remote].
const RemoteDevice = "wan0"

const (
	remoteMTU = 1500
	// remoteQueue is more packets than TCP's largest window, so only Loss drops any.
	remoteQueue = 1 << 14
)

// Remote adds the one host that reaches h's IPv4 address from a distance. Unlike a
// [Relay] it carries packets, so TCP itself meets the delay and the loss. It does
// not need netem, which some kernels lack.
func (h *Host) Remote(d Distance) *Host {
	h.tb.Helper()
	remote := newHost(h.tb)
	remote.V4 = netip.MustParseAddr("203.0.113.1")
	near, far := h.tun(remote), remote.tun(h)
	var carriers sync.WaitGroup
	h.tb.Cleanup(func() {
		near.Close()
		far.Close()
		carriers.Wait()
	})
	carriers.Go(func() { d.carry(far, near) })
	carriers.Go(func() { d.carry(near, far) })
	return remote
}

// tun returns a file with the packets between h and peer.
func (h *Host) tun(peer *Host) (packets *os.File) {
	h.tb.Helper()
	check(h.tb, h.do(func() error {
		request, err := unix.NewIfreq(RemoteDevice)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
			packets = os.NewFile(uintptr(fd), RemoteDevice) // only now can it be polled
		}
		return os.NewSyscallError("make a TUN device", err)
	}))
	h.IP(fmt.Sprintf(`link set %[1]s mtu %[2]d txqueuelen %[3]d up
		addr add %[4]v/32 dev %[1]s
		route add %[5]v dev %[1]s`, RemoteDevice, remoteMTU, remoteQueue, h.V4, peer.V4))
	return packets
}

// carry returns once from is closed.
func (d Distance) carry(to, from *os.File) {
	type packet struct {
		bytes []byte
		due   time.Time
	}
	inFlight := make(chan packet, remoteQueue)
	var delivery sync.WaitGroup
	defer delivery.Wait()
	defer close(inFlight)
	delivery.Go(func() {
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // or else it is lost
		}
	})
	for buf := make([]byte, remoteMTU); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if rand.Float64() >= d.Loss {
			inFlight <- packet{slices.Clone(buf[:n]), time.Now().Add(d.Delay)}
		}
	}
}
