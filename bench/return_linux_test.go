package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/rig"
)

const (
	returners = 1000
	// returnGap keeps them just under the default rate of admission.
	returnGap = time.Second / startRate
)

// BenchmarkReturn measures a gateway's CPU for each agent that comes back: to a new
// link, as after the loss of its gateway, and to its old one, as after that of its edge.
// That includes storing its presence, logging it, and its first pings.
func BenchmarkReturn(b *testing.B) {
	t := &turn{TB: b}
	defer t.end()
	clusters := map[string]*cluster{"SQLite": newCluster(t, false, 0), "PostgreSQL": newCluster(t, true, 0)}
	fleets := map[string][]*tls.Config{}
	for database, c := range clusters {
		fleets[database] = configs(t, enrolMany(t, c.dir, returners, returners/agentsPerTenant))
	}
	units := func(database string) (begun, resumed string) {
		return "µs, new link, " + database, "µs, resumed, " + database
	}
	bare := func(name string, auth tls.ClientAuthType) contender {
		return contender{name, func() figures {
			micros, f := bareAccept(b, clusters["SQLite"].dir, auth, fleets["SQLite"]), figures{}
			for database := range clusters {
				begun, resumed := units(database)
				f[begun], f[resumed] = micros, micros
			}
			return f
		}}
	}
	compare(b,
		contender{"Holdfast", func() figures {
			f := figures{}
			for database, c := range clusters {
				begun, resumed := units(database)
				f[begun], f[resumed] = gatewayAccept(b, c.dir, fleets[database])
			}
			return f
		}},
		bare("bare mutual TLS", tls.RequireAndVerifyClientCert),
		bare("the same, believing any certificate", tls.RequireAnyClientCert))
}

func configs(t *turn, credentials []credential) (fleet []*tls.Config) {
	for _, c := range credentials {
		cfg, err := c.config()
		must(t, err)
		fleet = append(fleet, cfg)
	}
	return fleet
}

// cpuForEach returns a server's CPU in µs for each call of connect, up to a second after done.
func cpuForEach(t *turn, server *rig.Daemon, connect func(i int), done func() bool) float64 {
	before, began := cpuTime(t, server.Pid()), time.Now()
	for i := range returners {
		time.Sleep(time.Until(began.Add(time.Duration(i) * returnGap)))
		connect(i)
	}
	rig.Eventually(t, "the connections", done)
	time.Sleep(time.Second)
	return float64((cpuTime(t, server.Pid()) - before).Microseconds()) / returners
}

func gatewayAccept(b *testing.B, dir string, fleet []*tls.Config) (begun, resumed float64) {
	t := &turn{TB: b}
	defer t.end()
	addr := rig.FreeAddr(t)
	c, agents := newCrowd(addr), make([]*simulated, len(fleet))
	ctx, stop := context.WithCancel(t.Context())
	defer c.running.Wait()
	defer stop()
	gateway := rig.Holdfast(t, "gateway", "--dir", dir, "--listen", addr).Start().WaitPort(addr)
	defer gateway.Stop()
	begun = cpuForEach(t, gateway, func(i int) { agents[i] = c.start(ctx, i, fleet[i]) }, func() bool { return c.counts().Links >= len(fleet) })
	resumed = cpuForEach(t, gateway, func(i int) { agents[i].cut() }, func() bool { return c.counts().Resumes >= len(fleet) })
	return begun, resumed
}

func bareAccept(b *testing.B, dir string, auth tls.ClientAuthType, fleet []*tls.Config) float64 {
	t := &turn{TB: b}
	defer t.end()
	self, err := os.Executable()
	must(t, err)
	addr := rig.FreeAddr(t)
	server := rig.Command(t, self, "-test.run=^TestBareAccept$", "-accept", fmt.Sprintf("%s %d %s", addr, auth, dir)).Start().WaitPort(addr)
	conns, failures := make([]net.Conn, len(fleet)), make([]error, len(fleet))
	var dials sync.WaitGroup
	micros := cpuForEach(t, server, func(i int) {
		dials.Go(func() {
			if conns[i], failures[i] = tls.Dial("tcp", addr, fleet[i]); failures[i] == nil {
				_, failures[i] = conns[i].Read(make([]byte, 1))
			}
		})
	}, func() bool {
		dials.Wait()
		return true
	})
	for i, conn := range conns {
		must(t, failures[i])
		conn.Close()
	}
	return micros
}

var bareServer = flag.String("accept", "", "be a TLS server, with this address, kind of client authentication and installation")

// TestBareAccept is no test, but the server of [bareAccept]. It sends each client one
// byte, which is the only way to tell it that its certificate was accepted.
func TestBareAccept(tb *testing.T) {
	if *bareServer == "" {
		tb.Skip("the benchmark of returning agents runs this")
	}
	t, args := &turn{TB: tb}, strings.SplitN(*bareServer, " ", 3)
	defer t.end()
	cfg := serverTLS(t, args[2])
	_, err := fmt.Sscan(args[1], &cfg.ClientAuth)
	must(t, err)
	ca, err := x509.ParseCertificate(cfg.Certificates[0].Certificate[1])
	must(t, err)
	cfg.ClientCAs = x509.NewCertPool()
	cfg.ClientCAs.AddCert(ca)
	ln, err := tls.Listen("tcp", args[0], cfg)
	must(t, err)
	acceptAll(ln, func(conn net.Conn) {
		one := make([]byte, 1)
		if _, err := conn.Write(one); err == nil {
			_, _ = conn.Read(one)
		}
	})
}
