package bench

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/simnet"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
	"github.com/holdfast/holdfast/tlsgate"
)

const (
	waveSize = 5000
	// wavePeriod is half the gate's timeout. A turn lasts as long, and has one wave.
	wavePeriod = 5 * time.Second
	healthyGap = 5 * time.Millisecond

	// floodVariable makes this benchmark's process the gate or the flood.
	floodVariable = "HOLDFAST_BENCH_FLOOD"
)

// BenchmarkHandshakeFlood times healthy mutual handshakes, with one echo each, while
// 5,000 stalled connections are reset and replaced as fast as one thread can. The p99
// should be at most 10 times the quiet one. The gate and the flood are processes of their own.
func BenchmarkHandshakeFlood(b *testing.B) {
	if role := strings.Split(os.Getenv(floodVariable), "\n"); len(role) == 4 {
		playFlood(b, role[0], role[1], rig.Certificate{Cert: role[2], Key: role[3]})
		return
	}
	self, err := os.Executable()
	must(b, err)
	own := rig.NewCertificate(b, "gate.test")
	enter := func(name string, flooded bool) contender {
		return contender{name, func() figures {
			t := &turn{TB: b}
			defer t.end()
			addr := rig.FreeAddr(t)
			play := func(role string) {
				cmd := rig.Command(t, self, "-test.run=^$", "-test.bench=^BenchmarkHandshakeFlood$", "-test.benchtime=1x")
				cmd.Env = []string{floodVariable + "=" + strings.Join([]string{role, addr, own.Cert, own.Key}, "\n")}
				cmd.Start().WaitLog("ready")
			}
			if play("gate"); flooded {
				play("flood")
			}
			millis := healthyHandshakes(b, addr, floodTLS(b, own))
			return figures{"median ms": quantile(millis, 0.5), "p99 ms": quantile(millis, 0.99), "worst ms": quantile(millis, 1)}
		}}
	}
	compare(b, enter("5,000 stalled at once", true), enter("quiet", false))
}

// floodTLS serves both sides.
func floodTLS(b *testing.B, own rig.Certificate) *tls.Config {
	pair, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	must(b, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true}
}

// healthyHandshakes does not let a slow one put off the next, which would hide a stall.
func healthyHandshakes(b *testing.B, addr string, cfg *tls.Config) (millis []float64) {
	millis = make([]float64, wavePeriod/healthyGap)
	var clients sync.WaitGroup
	defer clients.Wait()
	first := time.Now()
	for i := range millis {
		time.Sleep(time.Until(first.Add(time.Duration(i) * healthyGap)))
		start := time.Now()
		clients.Go(func() {
			conn, err := dialAs("203.0.113.7:5000", addr, nil)
			if err == nil {
				defer sock.Abort(conn)
				err = request(tls.Client(conn, cfg), make([]byte, 1))
			}
			if millis[i] = time.Since(start).Seconds() * 1e3; err != nil {
				b.Error(err)
			}
		})
	}
	return millis
}

// dialAs sends a PROXY header that names client, and then first.
func dialAs(client, addr string, first []byte) (net.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	source := netip.MustParseAddrPort(client)
	_, err = conn.Write(slices.Concat(proxyproto.Header{Source: source, Destination: source}.AppendV2(nil), first))
	return conn, err
}

// playFlood ends by itself, should the benchmark fail to end it.
func playFlood(b *testing.B, role, addr string, own rig.Certificate) {
	if cfg := floodTLS(b, own); role == "gate" {
		ln, err := sock.Listen(b.Context(), addr)
		must(b, err)
		gate := tlsgate.New(ln, tlsgate.Config{TLS: cfg, Policy: func(netip.Addr) tlsgate.Policy { return tlsgate.HeaderRequired }})
		defer gate.Close()
		go acceptAll(gate, func(conn net.Conn) { _, _ = io.CopyN(conn, conn, 1) }) // the client checks
		fmt.Fprintln(os.Stderr, "ready")
	} else {
		wave := stalledWaves(b, addr, cfg)
		wave()
		time.Sleep(time.Second) // for the gate to answer them
		fmt.Fprintln(os.Stderr, "ready")
		time.Sleep(time.Second)
		wave()
	}
	time.Sleep(time.Minute)
}

// stalledWaves returns a function that replaces all stalled connections. A third send
// no hello, a third half of one, and a third a whole one, which the gate must answer.
func stalledWaves(b *testing.B, addr string, cfg *tls.Config) func() {
	near, far := simnet.Pipe(simnet.Options{})
	must(b, far.CloseWrite())
	_ = tls.Client(near, cfg).Handshake() // ends at that EOF
	near.Close()
	hello, err := io.ReadAll(far)
	must(b, err)
	conns := make([]net.Conn, waveSize)
	b.Cleanup(func() { clear(conns) }) // until then, the collector must not close them
	return func() {
		for i, old := range conns {
			if old != nil {
				sock.Abort(old)
			}
			conns[i], err = dialAs("192.0.2.9:4000", addr, hello[:len(hello)*(i%3)/2])
			must(b, err)
		}
	}
}
