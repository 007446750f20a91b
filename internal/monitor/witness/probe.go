package witness

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/probe"
)

// MaxFailure is the longest [Result.Failure], in bytes.
const MaxFailure = 160

// ResultOf puts the outcome of a probe into words. It reports false if the probe
// says nothing about addr, because this host could not even try.
func ResultOf(addr netip.AddrPort, times probe.Result, err error) (Result, bool) {
	result := Result{Addr: addr, Connect: times.Connect, Handshake: times.Handshake}
	if failure, ok := errors.AsType[*probe.Error](err); ok {
		result.Failure = wire.Text(string(failure.Stage)+": "+cause(failure.Err), MaxFailure)
	}
	return result, !couldNotTry(addr, err)
}

// Refused reports whether a [Result.Failure] says that the port was closed.
func Refused(failure string) bool {
	return strings.HasPrefix(failure, string(probe.Connect)) && strings.Contains(failure, "refused")
}

func cause(err error) string {
	switch number, ok := errors.AsType[syscall.Errno](err); {
	case errno.Is(err, errno.Refused):
		return "connection refused" // for Refused, whatever the system's language
	case ok:
		return number.Error()
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return "timed out"
	case errors.Is(err, io.EOF):
		return "connection closed"
	}
	return err.Error()
}

// couldNotTry spots a host that is out of descriptors, or has no route to addr,
// as when it lacks IPv6. A router on the way can cause the same errors, but not
// for a UDP socket, which sends nothing as it connects.
func couldNotTry(addr netip.AddrPort, err error) bool {
	switch {
	case errno.Is(err, errno.Exhausted):
		return true
	case errno.Is(err, errno.NoRoute):
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr))
		if err == nil {
			conn.Close()
		}
		return err != nil
	}
	return false
}
