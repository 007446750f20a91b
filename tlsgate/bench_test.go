package tlsgate_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/tlsgate"
)

const (
	floodSize = 5000
	// floodLife is half the gate's timeout.
	floodLife = 5 * time.Second
	// A sample is of handshakes that begin this far apart, for this long.
	sampleGap  = 5 * time.Millisecond
	sampleSpan = 2 * floodLife
)

// BenchmarkFlood times healthy mutual handshakes, with one echo each, while 5,000
// stalled connections are renewed, and in quiet before and after. The target is a
// p99-ratio of at most 2. The flood and the healthy client are processes of their
// own, so the memory is the gate's.
func BenchmarkFlood(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(floods)) {
		b.Run(name, func(b *testing.B) {
			ln := must(sock.Listen(b.Context(), "127.0.0.1:0"))
			gate := tlsgate.New(ln, tlsgate.Config{TLS: serverTLS(), Policy: everyone(tlsgate.HeaderRequired)})
			defer gate.Close()
			go serveEcho(gate)

			var quiet, flooded []time.Duration
			var rounds []float64 // MiB in use after each sample under flood
			fewest := floodSize
			for b.Loop() {
				quiet = append(quiet, sample(b, gate)...)
				flood := as(b, "flood", gate, name).Start()
				rig.Eventually(b, "the flood", func() bool {
					_, queued := gate.Slots()
					return gate.Stats().Waiting >= floodSize*99/100 && queued == 0
				})
				for range 2 {
					flooded = append(flooded, sample(b, gate)...)
					fewest = min(fewest, gate.Stats().Waiting)
					rounds = append(rounds, float64(liveBytes())/(1<<20))
				}
				flood.Kill()
				rig.Eventually(b, "quiet", func() bool { return gate.Stats().Waiting == 0 })
				debug.FreeOSMemory()
				quiet = append(quiet, sample(b, gate)...)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentile(quiet, 50), "quiet-p50-ms")
			b.ReportMetric(percentile(quiet, 99), "quiet-p99-ms")
			b.ReportMetric(percentile(flooded, 50), "flood-p50-ms")
			b.ReportMetric(percentile(flooded, 99), "flood-p99-ms")
			b.ReportMetric(percentile(flooded, 99)/percentile(quiet, 99), "p99-ratio")
			b.ReportMetric(float64(fewest), "stalled-conns")
			b.ReportMetric(slices.Max(rounds), "live-MiB")
			b.ReportMetric(rounds[len(rounds)-1]/rounds[0], "memory-growth")
		})
	}
}

// BenchmarkIdleMemory compares what an accepted connection keeps alive with the
// same under crypto/tls alone.
func BenchmarkIdleMemory(b *testing.B) {
	perConn := func(wrap func(net.Listener) net.Listener) float64 {
		ln := wrap(must(sock.Listen(b.Context(), "127.0.0.1:0")))
		defer ln.Close()
		conns := make([]net.Conn, idleCount)
		before := liveBytes()
		clients := as(b, "idle", ln).Start()
		defer clients.Kill()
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

// percentile is in milliseconds.
func percentile(times []time.Duration, p int) float64 {
	slices.Sort(times)
	return times[len(times)*p/100].Seconds() * 1000
}

func sample(b *testing.B, ln net.Listener) (times []time.Duration) {
	for field := range strings.FieldsSeq(as(b, "healthy", ln).Output()) {
		times = append(times, must(time.ParseDuration(field)))
	}
	return times
}

// roleVariable makes the test binary a client of the benchmarks.
const roleVariable = "TLSGATE_TEST_ROLE"

func as(b *testing.B, role string, ln net.Listener, args ...string) *rig.Cmd {
	cmd := rig.Command(b, must(os.Executable()), append([]string{ln.Addr().String()}, args...)...)
	cmd.Env = []string{roleVariable + "=" + role}
	return cmd
}

// play is the main function of such a client, which panics at any error. It ends
// by itself, should the benchmark fail to end it.
func play(role, addr string, args []string) {
	time.AfterFunc(2*time.Minute, func() { os.Exit(1) })
	cfg := clientTLS()
	cfg.InsecureSkipVerify = true // each process has its own certificate
	connect := func(first []byte) net.Conn {
		conn := dialAndSend(addr, first)
		if err := echo(tls.Client(conn, cfg)); err != nil {
			panic(err)
		}
		return conn
	}
	switch role {
	case "healthy":
		// A slow handshake does not put off the next, which would hide a stall.
		var wg sync.WaitGroup
		times := make([]time.Duration, sampleSpan/sampleGap)
		tick := time.Tick(sampleGap)
		for i := range times {
			<-tick
			wg.Go(func() {
				start := time.Now()
				defer sock.Abort(connect(header(customer)))
				times[i] = time.Since(start)
			})
		}
		wg.Wait()
		for _, t := range times {
			fmt.Println(t)
		}
	case "idle":
		for range idleCount {
			defer connect(nil).Close()
		}
		select {}
	case "flood":
		floods[args[0]](addr)
	}
}

// floods are the ways in which stalled connections are renewed.
var floods = map[string]func(addr string){
	"same-address":   func(addr string) { renew(addr, func(int) string { return customer }) },
	"many-addresses": func(addr string) { renew(addr, nthAddress) },
	"when-closed":    renewWhenClosed,
}

// renew replaces each connection after floodLife.
func renew(addr string, claimed func(n int) string) {
	stalls := stalls()
	conns := make([]net.Conn, floodSize)
	start := time.Now()
	for n := 0; ; n++ {
		due := time.Duration(n) * floodLife / floodSize
		time.Sleep(time.Until(start.Add(due)))
		i := n % floodSize
		if conns[i] != nil {
			sock.Abort(conns[i])
		}
		conns[i] = dialAndSend(addr, header(claimed(n)), stalls[n%len(stalls)])
	}
}

// renewWhenClosed opens all at once, and replaces each as the gate closes it.
func renewWhenClosed(addr string) {
	stalls := stalls()
	var wg sync.WaitGroup
	for n := range floodSize {
		wg.Go(func() {
			for {
				conn := dialAndSend(addr, header(customer), stalls[n%len(stalls)])
				_, _ = io.ReadAll(conn) // until it ends, however it does
				sock.Abort(conn)
			}
		})
	}
	wg.Wait()
}

func dialAndSend(addr string, parts ...[]byte) net.Conn {
	conn := must(net.Dial("tcp", addr))
	must(conn.Write(slices.Concat(parts...)))
	return conn
}
