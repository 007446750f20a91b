package bench

import (
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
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
	floodSize = 5000
	// A turn lasts for the gate's timeout, and a stalled connection is replaced after half of that.
	floodTurn  = 10 * time.Second
	floodLife  = floodTurn / 2
	healthyGap = 5 * time.Millisecond

	healthyClient = "203.0.113.7:5000"
	floodClient   = "192.0.2.9:4000"
)

// floods are the ways in which stalled connections are renewed, once all are open.
var floods = map[string]func(*stalled){
	"all at once": func(s *stalled) {
		for time.Sleep(time.Second); ; time.Sleep(floodLife) {
			for n := range floodSize {
				s.renew(n, floodClient)
			}
		}
	},
	"steadily, from the client's own address": func(s *stalled) { s.steadily(func(int) string { return healthyClient }) },
	"steadily, from many addresses": func(s *stalled) {
		s.steadily(func(n int) string { return fmt.Sprintf("100.64.%d.%d:1", n>>8&0xff, n&0xff) })
	},
	"as the gate closes them": func(s *stalled) {
		for n := range floodSize {
			go func() {
				for {
					_, _ = io.ReadAll(s.conns[n]) // until it ends, however it does
					s.renew(n, healthyClient)
				}
			}()
		}
	},
}

// BenchmarkHandshakeFlood times healthy mutual handshakes, with one echo each, while 5,000
// stalled connections are renewed. The gate and the flood are processes of their own.
func BenchmarkHandshakeFlood(b *testing.B) {
	self, err := os.Executable()
	must(b, err)
	own := rig.NewCertificate(b, "gate.test")
	enter := func(flood string) contender {
		return contender{flood, func() figures {
			t := &turn{TB: b}
			defer t.end()
			addr := rig.FreeAddr(t)
			play := func(role string) *rig.Daemon {
				d := rig.Command(t, self, "-test.run=^TestFloodRole$", "-role", strings.Join([]string{role, addr, own.Cert, own.Key}, "\n")).Start()
				d.WaitLog("ready")
				return d
			}
			gate := play("gate")
			if floods[flood] != nil {
				defer mustLast(t, play(flood))
			}
			millis := healthyHandshakes(b, addr, floodTLS(b, own))
			return figures{"median ms": quantile(millis, 0.5), "p99 ms": quantile(millis, 0.99), "peak MiB": peakRSS(t, gate.Pid()) / (1 << 20)}
		}}
	}
	compare(b, enter("all at once"), enter("steadily, from the client's own address"), enter("steadily, from many addresses"),
		enter("as the gate closes them"), enter("no flood"))
}

func mustLast(t *turn, flood *rig.Daemon) {
	if !flood.Running() {
		t.Errorf("the flood ended early:\n%s", flood.Log())
	}
}

// floodTLS serves both sides.
func floodTLS(tb testing.TB, own rig.Certificate) *tls.Config {
	pair, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	must(tb, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true}
}

// healthyHandshakes does not let a slow one put off the next, which would hide a stall.
func healthyHandshakes(b *testing.B, addr string, cfg *tls.Config) (millis []float64) {
	millis = make([]float64, floodTurn/healthyGap)
	var clients sync.WaitGroup
	defer clients.Wait()
	first := time.Now()
	for i := range millis {
		time.Sleep(time.Until(first.Add(time.Duration(i) * healthyGap)))
		start := time.Now()
		clients.Go(func() {
			conn, err := dialAs(healthyClient, addr, nil)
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

var floodRole = flag.String("role", "", "be the gate or a flood: its name, the gate's address, a certificate and a key, on a line each")

// TestFloodRole is no test, but the other processes of [BenchmarkHandshakeFlood]. It ends
// by itself, should the benchmark fail to end it.
func TestFloodRole(t *testing.T) {
	args := strings.Split(*floodRole, "\n")
	if len(args) != 4 {
		t.Skip("the benchmark of floods runs this")
	}
	role, addr, cfg := args[0], args[1], floodTLS(t, rig.Certificate{Cert: args[2], Key: args[3]})
	if role == "gate" {
		ln, err := sock.Listen(t.Context(), addr)
		must(t, err)
		gate := tlsgate.New(ln, tlsgate.Config{TLS: cfg, Policy: func(netip.Addr) tlsgate.Policy { return tlsgate.HeaderRequired }})
		defer gate.Close()
		go acceptAll(gate, func(conn net.Conn) { _, _ = io.CopyN(conn, conn, 1) }) // the client checks
	} else {
		s := &stalled{addr: addr, hello: clientHello(t, cfg)}
		for n := range floodSize {
			s.renew(n, floodClient)
		}
		time.Sleep(time.Second) // for the gate to answer them
		go floods[role](s)
	}
	fmt.Fprintln(os.Stderr, "ready")
	time.Sleep(time.Minute)
}

func clientHello(t *testing.T, cfg *tls.Config) []byte {
	near, far := simnet.Pipe(simnet.Options{})
	must(t, far.CloseWrite())
	_ = tls.Client(near, cfg).Handshake() // ends at that EOF
	near.Close()
	hello, err := io.ReadAll(far)
	must(t, err)
	return hello
}

// Of the stalled connections, a third send no hello, a third half of one, and a third a
// whole one, which the gate must answer.
type stalled struct {
	addr  string
	hello []byte
	conns [floodSize]net.Conn
}

// renew resets the nth connection, and opens another in the name of client.
func (s *stalled) renew(n int, client string) {
	if old := s.conns[n]; old != nil {
		sock.Abort(old)
	}
	var err error
	if s.conns[n], err = dialAs(client, s.addr, s.hello[:len(s.hello)*(n%3)/2]); err != nil {
		log.Fatal(err)
	}
}

func (s *stalled) steadily(client func(n int) string) {
	for n, start := 0, time.Now(); ; n++ {
		time.Sleep(time.Until(start.Add(time.Duration(n) * floodLife / floodSize)))
		s.renew(n%floodSize, client(n))
	}
}
