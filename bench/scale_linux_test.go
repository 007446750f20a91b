package bench

import (
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// tenfold compares the cost of each unit at one size and at a tenth of it. A
// ratio of at most 1 means that cost grows no faster than the work.
func tenfold(b *testing.B, units string, size int, measure func(t *turn, n int) figures) {
	at := func(n int) contender {
		return contender{fmt.Sprint(n, " ", units), func() figures {
			t := &turn{TB: b}
			defer t.end()
			return measure(t, n)
		}}
	}
	compare(b, at(size), at(size/10))
}

// Either fleet arrives evenly over the same span, so that an agent's pings are
// as many in both.
func BenchmarkScaleAgents(b *testing.B) {
	dir, fleet := enrolFleet(b)
	span := time.Duration(len(fleet)) * 5 * time.Millisecond
	tenfold(b, "agents", len(fleet), func(t *turn, n int) figures {
		addr := rig.FreeAddr(t)
		gateway := rig.Holdfast(t, "gateway", "--dir", dir, "--listen", addr, "--log-level", "warn").Start().WaitPort(addr)
		defer gateway.Kill()
		memory, cpu := rss(t, gateway.Pid()), cpuTime(t, gateway.Pid())
		start := time.Now()
		for i, cfg := range fleet[:n] {
			time.Sleep(time.Until(start.Add(span * time.Duration(i) / time.Duration(n))))
			joinGateway(t, addr, cfg)
		}
		return figures{
			"gateway CPU µs/agent":  float64((cpuTime(t, gateway.Pid()) - cpu).Microseconds()) / float64(n),
			"gateway RSS KiB/agent": (rss(t, gateway.Pid()) - memory) / 1024 / float64(n),
		}
	})
}

func enrolFleet(b *testing.B) (dir string, fleet []*tls.Config) {
	setup := &turn{TB: b}
	defer setup.end()
	dir = newInstallation(setup)
	return dir, configs(setup, enrolMany(setup, dir, *fleetSize, 0))
}

// Both ends of each stream are in this process, and both are counted.
func BenchmarkScaleStreams(b *testing.B) {
	tenfold(b, "streams", 1000, func(t *turn, n int) figures {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		dir := newInstallation(t)
		holdfastStack.serve(t, dir, ln, func(s io.ReadWriter) { _, _ = io.CopyBuffer(s, s, make([]byte, 64)) })
		open := holdfastStack.connect(t, dir, ln.Addr().String())
		must(t, request(open(), make([]byte, 64)))

		heap, start := liveBytes(), time.Now()
		for range n {
			must(t, request(open(), make([]byte, 64)))
		}
		took := time.Since(start)
		return figures{"µs to open and use": float64(took.Microseconds()) / float64(n), "heap B/stream": (liveBytes() - heap) / float64(n)}
	})
}

func liveBytes() float64 {
	var m runtime.MemStats
	runtime.GC() // pools take two
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

var backlogSize = flag.Int("messages", 200_000, "how many messages are queued in the backlog benchmark")

// The backlog is queued on an agent whose gateway is down, and then delivered.
func BenchmarkScaleBacklog(b *testing.B) {
	tenfold(b, "messages", *backlogSize, func(t *turn, n int) figures {
		addr, gatewayDir, agentDir := rig.FreeAddr(t), filepath.Join(t.TempDir(), "gateway"), t.TempDir()
		rig.Holdfast(t, "init", "--dir", gatewayDir, "--name", addr).Output()
		token := rig.File(t, "token", rig.Holdfast(t, "token", "--dir", gatewayDir, "a").Output())
		agent := rig.Holdfast(t, "agent", "--dir", agentDir, "--token-file", token).Start()
		defer agent.Kill()
		agent.WaitLog("cannot connect")
		const pieces = 10
		for range pieces {
			send := rig.Holdfast(t, "send", "--dir", agentDir, "t", "--lines")
			send.Input(strings.Repeat(strings.Repeat("x", messageSize)+"\n", n/pieces)).Stdout = io.Discard
			send.Output()
		}

		gateway := rig.Holdfast(t, "gateway", "--dir", gatewayDir, "--listen", addr).Start()
		defer gateway.Kill()
		status := rig.Holdfast(t, "status", "--dir", agentDir, "--json")
		for giveUp := time.Now().Add(15 * time.Minute); !strings.Contains(status.Output(), `"backlog": 0,`); time.Sleep(time.Second) {
			if time.Now().After(giveUp) {
				t.Fatal("the backlog did not drain")
			}
		}
		return figures{
			"agent CPU µs/message":   float64(cpuTime(t, agent.Pid()).Microseconds()) / float64(n),
			"gateway CPU µs/message": float64(cpuTime(t, gateway.Pid()).Microseconds()) / float64(n),
			"agent peak MiB":         peakRSS(t, agent.Pid()) / (1 << 20),
			"gateway peak MiB":       peakRSS(t, gateway.Pid()) / (1 << 20),
		}
	})
}

// Every edge checks the gateway, reports to it and probes every other edge.
func BenchmarkScaleEdges(b *testing.B) {
	const span = 20 * time.Second
	tenfold(b, "edges", 30, func(t *turn, n int) figures {
		site := rig.NewSite(t, n)
		gateway := site.StartGateway()
		site.StartEdges("--pin", site.Holdfast("pin", "--dir", site.Dir).Output())
		time.Sleep(span / 4)
		cpu := cpuTime(t, gateway.Pid())
		time.Sleep(span)
		return figures{
			"gateway CPU ms/s per edge": (cpuTime(t, gateway.Pid()) - cpu).Seconds() * 1000 / span.Seconds() / float64(n),
			"gateway RSS MiB":           rss(t, gateway.Pid()) / (1 << 20),
		}
	})
}
