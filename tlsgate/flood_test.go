package tlsgate_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/simnet"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
	"github.com/holdfast/holdfast/tlsgate"
)

// stalls returns what a client sends before it goes silent: nothing, half a hello
// or a whole one.
func stalls() [][]byte {
	hello := recordHello(clientTLS())
	return [][]byte{nil, hello[:len(hello)/2], hello}
}

func nthAddress(n int) string { return fmt.Sprintf("100.64.%d.%d:1", n>>8&0xff, n&0xff) }

func TestTwoThousandUnfinishedHellosHoldNoSlot(t *testing.T) {
	const crowd = 2000
	g := newGate(t, must(sock.Listen(t.Context(), "127.0.0.1:0")), tlsgate.Config{MaxHandshakes: 2, Timeout: time.Hour})
	go serveEcho(g)
	dial := func() net.Conn {
		conn := must(net.Dial("tcp", g.Addr().String()))
		t.Cleanup(func() { sock.Abort(conn) })
		return conn
	}
	silentOrHalf := stalls()[:2]
	for i := range crowd {
		must(dial().Write(silentOrHalf[i%2]))
	}
	rig.Eventually(t, "the crowd", func() bool { return g.atRest() && g.Stats() == tlsgate.Stats{Waiting: crowd} })

	if err := converse(dial()); err != nil {
		t.Fatal(err)
	}
	// Nobody had to time out or give way for it.
	rig.Eventually(t, "one handshake", func() bool { return g.atRest() && g.Stats() == tlsgate.Stats{Waiting: crowd, Finished: 1} })
}

func TestStallingAtAnyPointDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := echoGate(t, tlsgate.Config{MaxHandshakes: 1})
		for _, sent := range stalls() {
			for range 30 {
				g.dial(stranger, sent)
			}
		}
		g.wantStats(tlsgate.Stats{Waiting: 90})
		start := time.Now()
		if err := converse(g.dial(stranger)); err != nil || time.Since(start) > 0 {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestTheOldestStalledConnectionGivesWay(t *testing.T) {
	for _, sent := range stalls() {
		synctest.Test(t, func(t *testing.T) {
			g := echoGate(t, tlsgate.Config{MaxWaiting: 8})
			var conns []*simnet.Conn
			for range 12 {
				conns = append(conns, g.dial(stranger, sent))
				synctest.Wait()
			}
			if err := converse(g.dial(stranger)); err != nil {
				t.Fatal(err)
			}
			for i, conn := range conns {
				if got, want := isClosed(conn), i < 5; got != want {
					t.Errorf("after %d bytes, connection %d: closed is %t", len(sent), i, got)
				}
			}
			if s := g.Stats(); s.Shed != 5 || s.Waiting != 7 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestAFloodPushesOutOnlyItsOwnAddress(t *testing.T) {
	type client struct {
		from   string
		header []byte
	}
	for _, tt := range []struct {
		name  string
		slow  client
		flood func(n int) client
	}{
		{"direct", client{from: customer}, func(int) client { return client{from: stranger} }},
		{"one IPv6 network", client{from: "[2001:db8:1::1]:1"},
			func(n int) client { return client{from: fmt.Sprintf("[2001:db8:2::%x]:1", n)} }},
		{"behind the same edge", client{edge, header(customer)}, func(int) client { return client{edge, header(stranger)} }},
		{"invented by another edge", client{edge, header(customer)},
			func(n int) client { return client{stranger, header(nthAddress(n))} }},
		{"in its name by another edge", client{edge, header(customer)},
			func(int) client { return client{stranger, header(customer)} }},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := echoGate(t, tlsgate.Config{MaxWaiting: 8, Policy: everyone(tlsgate.HeaderOptional)})
				slow := g.dial(tt.slow.from, tt.slow.header)
				stalls := stalls()
				for n := range 60 {
					synctest.Wait()
					c := tt.flood(n)
					g.dial(c.from, c.header, stalls[n%len(stalls)])
				}
				if err := converse(slow); err != nil {
					t.Errorf("the oldest connection of all: %v", err)
				}
			})
		})
	}
}

// An edge that sends no header lets its clients forge one. If those counted, a
// flood would look like many small clients, and the honest ones like one big one.
func TestClaimsDoNotCountFromAnEdgeThatSendsNoHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := echoGate(t, tlsgate.Config{MaxWaiting: 8, Policy: everyone(tlsgate.HeaderOptional)})
		forge := func(from, to int) {
			for n := from; n < to; n++ {
				g.dial(edge, header(nthAddress(n)))
				synctest.Wait()
			}
		}
		forge(0, 8)
		var honest []*simnet.Conn
		for range 3 {
			honest = append(honest, g.dial(edge, stalls()[2]))
			synctest.Wait()
		}
		forge(8, 40)
		for i, conn := range honest {
			if isClosed(conn) {
				t.Errorf("honest connection %d was shed", i)
			}
		}
	})
}

func TestNoAddressTakesEverySlot(t *testing.T) {
	for name, tt := range map[string]struct {
		hog, other             string
		hogHeader, otherHeader []byte
	}{
		"direct":         {hog: stranger, other: customer},
		"behind an edge": {edge, edge, header(stranger), header(customer)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// A callback that blocks stands in for a long computation.
				server, costly := serverTLS(), clientTLS()
				costly.ServerName = "costly.example"
				done := make(chan struct{})
				defer close(done)
				server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
					if hello.ServerName == costly.ServerName {
						<-done
					}
					return nil, nil
				}
				g := echoGate(t, tlsgate.Config{TLS: server, MaxHandshakes: 4, Policy: everyone(tlsgate.HeaderOptional)})
				hello := recordHello(costly)
				for range 20 {
					g.dial(tt.hog, tt.hogHeader, hello)
				}
				synctest.Wait()
				if working, queued := g.Slots(); working < 1 || working >= 4 || working+queued != 20 {
					t.Errorf("%d have a slot, and %d need one", working, queued)
				}
				start := time.Now()
				if err := converse(g.dial(tt.other, tt.otherHeader)); err != nil || time.Since(start) > 0 {
					t.Errorf("%v after %v", err, time.Since(start))
				}
			})
		})
	}
}

func TestAProxysOwnCheckDoesNotWaitBehindItsClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cost = 10 * time.Millisecond
		server := serverTLS()
		server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			time.Sleep(cost)
			return nil, nil
		}
		g := echoGate(t, tlsgate.Config{TLS: server, MaxHandshakes: 1, Policy: everyone(tlsgate.HeaderRequired)})
		hello := stalls()[2]
		for n := range 300 {
			g.dial(edge, header(nthAddress(n)), hello)
		}
		synctest.Wait()
		start := time.Now()
		err := converse(g.dial(edge, proxyproto.Header{Local: true}.AppendV2(nil)))
		// It has two turns, and before each the slot may be taken.
		if took := time.Since(start); err != nil || took > 3*cost {
			t.Errorf("%v after %v", err, took)
		}
		time.Sleep(300 * cost)
	})
}

func TestAProxysOwnChecksAreNotPushedOutByItsClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := echoGate(t, tlsgate.Config{MaxWaiting: 8, Policy: everyone(tlsgate.HeaderRequired)})
		local := proxyproto.Header{Local: true}.AppendV2(nil)
		checks := []net.Conn{g.dial(edge, local), g.dial(edge, local)}
		for n := range 60 {
			synctest.Wait()
			g.dial(edge, header(nthAddress(n)))
		}
		for i, check := range checks {
			if err := converse(check); err != nil {
				t.Errorf("check %d: %v", i, err)
			}
		}
	})
}

func TestACrowdTimesOutLittleByLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := echoGate(t, tlsgate.Config{Timeout: 10 * time.Second})
		for range 1000 {
			g.dial(stranger)
		}
		time.Sleep(10*time.Second - time.Nanosecond)
		g.wantStats(tlsgate.Stats{Waiting: 1000})
		time.Sleep(time.Nanosecond)
		for range 5 {
			before := g.Stats().Waiting
			time.Sleep(time.Second)
			synctest.Wait()
			if ended := before - g.Stats().Waiting; ended < 100 || ended > 350 {
				t.Errorf("%d ended in one second, want about 200", ended)
			}
		}
		g.wantStats(tlsgate.Stats{Empty: 1000})
	})
}

func TestAShedHandshakeSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := echoGate(t, tlsgate.Config{MaxWaiting: 1})
		g.dial(stranger, stalls()[2])
		synctest.Wait()
		g.dial(stranger)
		if got := g.onlyOutcome(); got.err == nil || !strings.Contains(got.err.Error(), "too many connections") || got.peer.JA4 == "" {
			t.Errorf("observed %+v", got)
		}
	})
}

// firstRead remembers, without keeping it alive, the buffer of the first Read.
type firstRead struct {
	net.Conn
	buffer *weak.Pointer[byte]
}

func (c firstRead) Read(p []byte) (int, error) {
	if *c.buffer == (weak.Pointer[byte]{}) {
		*c.buffer = weak.Make(&p[0])
	}
	return c.Conn.Read(p)
}

func TestAnAcceptedConnectionKeepsNeitherItsHelloNorAGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t, newFeed(), tlsgate.Config{})
		near, far := simnet.Pipe(simnet.Options{})
		var hello weak.Pointer[byte]
		g.inner.conns <- firstRead{far, &hello}
		clientErr := tls.Client(near, clientTLS()).Handshake()
		conn, err := g.Accept()
		if err := errors.Join(clientErr, err); err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		defer near.Close()

		synctest.Wait()
		runtime.GC()
		if hello.Value() != nil {
			t.Error("the hello's buffer is still reachable")
		}
		stacks := make([]byte, 1<<20)
		if stacks = stacks[:runtime.Stack(stacks, true)]; strings.Contains(string(stacks), ".admit(") {
			t.Errorf("its goroutine still runs:\n%s", stacks)
		}
	})
}
