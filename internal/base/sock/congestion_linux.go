package sock

import (
	"net"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// On a shorter round trip CUBIC recovers from a loss soon enough, and BBR's pacing
// only costs CPU.
const minBBRRoundTrip = 2 * time.Millisecond

// hasBBR is asked once, since for root the kernel looks for the module each time.
var hasBBR = sync.OnceValue(func() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true // so each connection finds out for itself
	}
	defer unix.Close(fd)
	return setBBR(fd) == nil
})

// PreferBBR gives a connection over a long path BBR in place of CUBIC, which takes
// every lost packet for congestion. It is best effort. Any other algorithm is
// somebody's choice and stays, as does one that is locked on the route.
func PreferBBR(c net.Conn) { control(c, PreferBBROn) }

// PreferBBROn is [PreferBBR] for a connected socket's descriptor.
func PreferBBROn(fd int) {
	if leastRoundTrip(fd) < minBBRRoundTrip {
		return
	}
	if current, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); current == "cubic" && hasBBR() {
		_ = setBBR(fd)
	}
}

// leastRoundTrip is zero if the kernel will not say. [unix.GetsockoptTCPInfo] would
// allocate, which the edge does not do for a connection.
func leastRoundTrip(fd int) time.Duration {
	var info unix.TCPInfo
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return time.Duration(info.Min_rtt) * time.Microsecond
}

func setBBR(fd int) error {
	return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
}
