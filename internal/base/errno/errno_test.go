package errno_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/errno"
)

// "make systems" also runs this under Wine.
func TestRealFailuresAreRecognised(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(*testing.T) error
		want errno.Condition
	}{
		"a peer that aborts": {want: errno.Reset, fail: func(t *testing.T) error {
			ours, theirs := pair(t)
			must(t, errors.Join(theirs.SetLinger(0), theirs.Close()))
			_, err := ours.Read(make([]byte, 1))
			return err
		}},
		"a write after the end": {want: errno.BrokenPipe, fail: func(t *testing.T) error {
			ours, _ := pair(t)
			must(t, ours.CloseWrite())
			_, err := ours.Write([]byte("late"))
			return err
		}},
		"a pipe without a reader": {want: errno.BrokenPipe, fail: func(t *testing.T) error {
			r, w, err := os.Pipe()
			must(t, err)
			defer w.Close()
			r.Close()
			_, err = w.WriteString("late")
			return err
		}},
		"a port that is not listening": {want: errno.Refused, fail: func(t *testing.T) error {
			ours, _ := pair(t) // which keeps others from the port
			_, err := net.Dial("tcp", ours.LocalAddr().String())
			return err
		}},
		"a port that is taken": {want: errno.NoPort, fail: func(t *testing.T) error {
			first, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer first.Close()
			_, err = net.Listen("tcp", first.Addr().String())
			return err
		}},
		"an address that the host lacks": {want: errno.NoRoute, fail: func(*testing.T) error {
			_, err := net.Listen("tcp", "[2001:db8:ffff::1]:0")
			return err
		}},
		"a missing Unix socket": {want: errno.NoServer, fail: func(*testing.T) error {
			_, err := net.Dial("unix", "missing")
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			err := c.fail(t)
			if !errno.Is(err, c.want) || errno.Is(err, errno.TimedOut, errno.Exhausted, errno.Denied, errno.DiskFull) || errno.Timeout(err) {
				t.Errorf("misread %v", err)
			}
		})
	}
}

func TestAnErrorWithoutANumberMeetsNoCondition(t *testing.T) {
	for _, err := range []error{nil, io.EOF, os.ErrDeadlineExceeded} {
		if errno.Is(err, errno.Reset, errno.BrokenPipe, errno.TimedOut) {
			t.Errorf("misread %v", err)
		}
	}
	if !errno.Timeout(os.ErrDeadlineExceeded) {
		t.Error("a deadline is no timeout")
	}
}

func pair(t *testing.T) (ours, theirs *net.TCPConn) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer ln.Close()
	ours, err = net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(t, err)
	theirs, err = ln.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { ours.Close(); theirs.Close() })
	must(t, ours.SetDeadline(time.Now().Add(time.Minute)))
	return ours, theirs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
