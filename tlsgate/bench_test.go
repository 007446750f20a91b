package tlsgate_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/tlsgate"
)

// BenchmarkIdleMemory compares what an accepted connection keeps alive with the
// same under crypto/tls alone.
func BenchmarkIdleMemory(b *testing.B) {
	perConn := func(wrap func(net.Listener) net.Listener) float64 {
		ln := wrap(must(sock.Listen(b.Context(), "127.0.0.1:0")))
		defer ln.Close()
		conns := make([]net.Conn, idleCount)
		before := liveBytes()
		clients := rig.Command(b, must(os.Executable()))
		clients.Env = []string{clientsVariable + "=" + ln.Addr().String()}
		defer clients.Start().Kill()
		for i := range conns {
			conns[i] = must(ln.Accept())
			defer conns[i].Close()
			must(io.CopyN(conns[i], conns[i], 1))
		}
		return float64(liveBytes()-before) / idleCount
	}
	for b.Loop() {
		plain := perConn(func(ln net.Listener) net.Listener { return tls.NewListener(ln, serverTLS()) })
		gated := perConn(func(ln net.Listener) net.Listener { return tlsgate.New(ln, tlsgate.Config{TLS: serverTLS()}) })
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(plain, "tls-B/conn")
		b.ReportMetric(gated, "tlsgate-B/conn")
		b.ReportMetric(gated/plain, "ratio")
	}
}

const idleCount = 2000

// liveBytes is the reachable heap and the stacks.
func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // pools take two
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// clientsVariable makes the test binary the benchmark's clients, and says where they connect.
const clientsVariable = "TLSGATE_TEST_CLIENTS"

// playClients panics at any error. It ends by itself, should the benchmark fail to end it.
func playClients(addr string) {
	cfg := clientTLS()
	cfg.InsecureSkipVerify = true // each process has its own certificate
	for range idleCount {
		conn := must(tls.Dial("tcp", addr, cfg))
		defer conn.Close()
		if err := echo(conn); err != nil {
			panic(err)
		}
	}
	time.Sleep(2 * time.Minute)
}
