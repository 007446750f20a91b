package sock_test

import (
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestBBRReplacesOnlyAnUnlockedCUBICOnALongPath(t *testing.T) {
	t.Parallel()
	near := rig.NewLAN(t).Host()
	far := near.Remote(rig.Distance{Delay: 5 * time.Millisecond})
	near.Listen(near.Addr(80))
	for route, want := range map[string]string{"cubic": "bbr", "lock cubic": "cubic", "reno": "reno"} {
		far.IP(fmt.Sprintf("route replace %v dev %s congctl %s", near.V4, rig.RemoteDevice, route))
		withSocket(t, far, near.Addr(80), func(fd int) {
			if got := preferred(t, fd); got != want {
				t.Errorf("with congctl %s, the connection has %s, want %s", route, got, want)
			}
		})
	}
}

func TestAShortPathKeepsCUBICAndMakesNoGarbage(t *testing.T) {
	host := rig.NewLAN(t).Host()
	host.IP("route replace local 127.0.0.1 dev lo table local congctl cubic")
	withSocket(t, host, host.Listen("127.0.0.1:0").Addr().String(), func(fd int) {
		// The least round trip counts, and a busy machine may have stretched the first.
		for range 5 {
			_, _ = unix.Write(fd, []byte{0})
		}
		if got := preferred(t, fd); got != "cubic" {
			t.Errorf("loopback has %s", got)
		}
		if n := testing.AllocsPerRun(100, func() { sock.PreferBBROn(fd) }); n > 0 {
			t.Errorf("%v allocations, which an edge would make for each socket", n)
		}
	})
}

func preferred(t *testing.T, fd int) string {
	sock.PreferBBROn(fd)
	name, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	if err != nil {
		t.Error(err)
	}
	return name
}

func withSocket(t *testing.T, from *rig.Host, addr string, f func(fd int)) {
	conn, err := from.DialContext(t.Context(), "tcp", addr)
	var raw syscall.RawConn
	if err == nil {
		defer conn.Close()
		raw, err = conn.(*net.TCPConn).SyscallConn()
	}
	if err == nil {
		err = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
	if err != nil {
		t.Fatal(err)
	}
}
