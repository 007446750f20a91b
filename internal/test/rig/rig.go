// Package rig runs real programs for tests and benchmarks: the built holdfast,
// its peers, and hosts in network namespaces. Whatever it starts ends with the
// test, and a failure to set something up fails the test.
//
//	addr := rig.FreeAddr(t)
//	edge := rig.Holdfast(t, "edge", "--listen", addr, "--origin", origin).Start()
//	edge.WaitPort(addr)
//	edge.Kill()
package rig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	// patience bounds every wait. It is long because only a failing test
	// uses it up, and a loaded machine must not look like one.
	patience     = 60 * time.Second
	pollInterval = 10 * time.Millisecond
)

// build is the one set of binaries that all tests of a process share.
var build struct {
	dir  string
	once sync.Once
	err  error
}

// Main is the TestMain of a package that runs the built binaries.
func Main(m *testing.M) {
	if build.dir, build.err = os.MkdirTemp("", "holdfast-rig"); build.err == nil {
		defer os.RemoveAll(build.dir)
	}
	m.Run()
}

// Binary returns the path of "holdfast" or "holdfast-agent". They are built on
// first use, with the race detector if the test has it.
func Binary(tb testing.TB, name string) string {
	tb.Helper()
	build.once.Do(func() {
		if build.dir == "" {
			build.err = errors.Join(build.err, errors.New("no directory to build in: TestMain must call rig.Main"))
			return
		}
		out, err := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", raceEnabled()),
			"-o", build.dir, "github.com/holdfast/holdfast/cmd/...").CombinedOutput()
		if err != nil {
			build.err = fmt.Errorf("go build: %w\n%s", err, out)
		}
	})
	check(tb, build.err)
	path, err := exec.LookPath(filepath.Join(build.dir, name)) // adds .exe
	check(tb, err)
	return path
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Eventually waits until done reports true. What names the event.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// FreeAddr returns a loopback "ip:port" that stays reserved until the test
// ends, even while nothing listens on it.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	// No system's default range of ephemeral ports starts below 32768.
	const low, high, attempts = 12000, 32768, 100
	var err error
	for range attempts {
		addr := fmt.Sprintf("127.0.0.1:%d", low+rand.IntN(high-low))
		// The UDP port of the same number is the lock, across processes too.
		var lock net.PacketConn
		if lock, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if err = tryListen(addr); err == nil {
			tb.Cleanup(func() { lock.Close() })
			return addr
		}
		lock.Close()
	}
	tb.Fatalf("no free port: %v", err)
	return ""
}

func tryListen(addr string) error {
	if runtime.GOOS == "linux" {
		// A child forked meanwhile would keep the port busy until its exec.
		// Elsewhere the net package takes this lock itself.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return ln.Close()
}

// File writes text to a new temporary file and returns its path.
func File(tb testing.TB, name, text string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	rewrite(tb, path, text)
	return path
}

func rewrite(tb testing.TB, path, text string) {
	tb.Helper()
	check(tb, os.WriteFile(path, []byte(text), 0o600))
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
