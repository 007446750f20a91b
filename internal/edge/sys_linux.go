package edge

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket is a non-blocking TCP socket that the Go runtime knows nothing of.
//
// Its methods skip the scheduler's bookkeeping, since none of them can block,
// and do not allocate: garbage would cost more memory than the flows do.
type socket int32

const noSocket socket = -1

// maxUnsent bounds what the kernel queues for a client beyond what is in
// flight. Left alone, it takes megabytes for one that never reads.
const maxUnsent = 256 << 10

// takeListener moves ln's socket out of the runtime's poller, and sets the
// options that accepted sockets inherit.
func takeListener(ln *net.TCPListener) (socket, error) {
	defer ln.Close()
	raw, err := ln.SyscallConn()
	if err != nil {
		return noSocket, err
	}
	var fd int
	closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(closed, os.NewSyscallError("dup", err)); err != nil {
		return noSocket, err
	}
	s := socket(fd)
	if errno := cmp.Or(
		s.resetOnClose(true),
		s.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		s.set(unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent),
		s.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		s.set(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int32(keepAlive.Idle.Seconds())),
		s.set(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int32(keepAlive.Interval.Seconds())),
		s.set(unix.IPPROTO_TCP, unix.TCP_KEEPCNT, int32(keepAlive.Count)),
		// The origin's answer can carry the ACK for the client's first bytes.
		s.set(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
	); errno != 0 {
		s.close()
		return noSocket, os.NewSyscallError("setsockopt", errno)
	}
	return s, nil
}

func (s socket) accept() (socket, netip.AddrPort, unix.Errno) {
	var peer sockaddr
	size := uint32(len(peer))
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(s), uintptr(unsafe.Pointer(&peer)),
		uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return socket(fd), peer.addrPort(), errno
}

// startConnect begins a connection to remote, from local unless that is zero.
func startConnect(local netip.Addr, remote netip.AddrPort) (socket, error) {
	to := newSockaddr(remote)
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, uintptr(to.family()), unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if errno != 0 {
		return noSocket, errno
	}
	s := socket(fd)
	errno = cmp.Or(
		s.resetOnClose(true),
		s.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		// The PROXY header can carry the handshake's last ACK.
		s.set(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
	)
	if errno == 0 && local.IsValid() {
		from := newSockaddr(netip.AddrPortFrom(local, 0))
		errno = cmp.Or(s.deferPort(), s.withAddr(unix.SYS_BIND, &from))
	}
	if errno == 0 {
		errno = s.withAddr(unix.SYS_CONNECT, &to)
	}
	if errno != 0 && errno != unix.EINPROGRESS {
		s.close()
		return noSocket, errno
	}
	return s, nil
}

// deferPort leaves the choice of a port to connect, which can use one port for
// several origins. Bind would claim it for good.
func (s socket) deferPort() unix.Errno {
	return s.set(unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
}

func controlBind(_, _ string, raw syscall.RawConn) error {
	// Without the option there are fewer ports to go round, and that is all.
	return raw.Control(func(fd uintptr) { _ = socket(fd).deferPort() })
}

func (s socket) withAddr(call uintptr, addr *sockaddr) unix.Errno {
	_, _, errno := unix.RawSyscall(call, uintptr(s), uintptr(unsafe.Pointer(addr)), uintptr(len(addr)))
	return errno
}

func (s socket) localAddr() netip.AddrPort {
	var local sockaddr
	size := uint32(len(local))
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(s), uintptr(unsafe.Pointer(&local)), uintptr(unsafe.Pointer(&size)))
	return local.addrPort()
}

func (s socket) set(level, option uintptr, value int32) unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(s), level, option,
		uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
	return errno
}

// resetOnClose decides between RST and FIN for when s is closed, which includes
// the kernel closing it for a killed process.
func (s socket) resetOnClose(on bool) unix.Errno {
	var linger unix.Linger
	if on {
		linger.Onoff = 1
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(s), unix.SOL_SOCKET, unix.SO_LINGER,
		uintptr(unsafe.Pointer(&linger)), unsafe.Sizeof(linger), 0)
	return errno
}

// failure returns the error that epoll has announced for s.
func (s socket) failure() error {
	code, _ := unix.GetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_ERROR)
	return cmp.Or(unix.Errno(code), unix.ECONNRESET)
}

func (s socket) recv(b []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	return max(int(n), 0), errno
}

func (s socket) send(b []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags|unix.MSG_NOSIGNAL, 0, 0)
	return max(int(n), 0), errno
}

func (s socket) closeWrite() unix.Errno {
	_, _, errno := unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(s), unix.SHUT_WR, 0)
	return errno
}

func (s socket) close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(s), 0, 0) }

// queued returns the bytes in the kernel's buffers for s, in both directions.
func (s socket) queued() int64 {
	in, _ := unix.IoctlGetUint32(int(s), unix.SIOCINQ)
	out, _ := unix.IoctlGetUint32(int(s), unix.SIOCOUTQ)
	return int64(in) + int64(out)
}

func queuedIn(c *net.TCPConn, _ bool) (n int64) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n = socket(fd).queued() }) // closed, it holds nothing
	}
	return n
}

func splice(from, to int32, n int) (int, unix.Errno) {
	moved, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	return max(int(moved), 0), errno
}

// A sockaddr holds the kernel's sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

func newSockaddr(addr netip.AddrPort) (sa sockaddr) {
	binary.BigEndian.PutUint16(sa[2:], addr.Port())
	if ip := addr.Addr(); ip.Is4() {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET)
		*(*[4]byte)(sa[4:]) = ip.As4()
	} else {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET6)
		*(*[16]byte)(sa[8:]) = ip.As16()
	}
	return sa
}

func (sa *sockaddr) family() uint16 { return binary.NativeEndian.Uint16(sa[:]) }

func (sa *sockaddr) addrPort() netip.AddrPort {
	ip := netip.AddrFrom4([4]byte(sa[4:]))
	if sa.family() == unix.AF_INET6 {
		ip = netip.AddrFrom16([16]byte(sa[8:])).Unmap()
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(sa[2:]))
}
