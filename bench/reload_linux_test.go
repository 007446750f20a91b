package bench

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/test/rig"
)

var reloads = flag.Int("reloads", 100, "how often the reload benchmark reloads a daemon of the small fleet")

const (
	busyStreams = 50
	smallFleet  = 100
	// An agent slows down once it has lost this many carriers more than one a second.
	spareCarriers = 18
	// reloadRest lets a daemon settle before its memory is read.
	reloadRest = 100 * time.Millisecond
)

// BenchmarkReload reloads a daemon under busy streams, and fails if one of them waits
// too long for an echo, or if the daemon grows.
func BenchmarkReload(b *testing.B) {
	cases := []struct {
		name, row string
		reloads   int
		maxPause  time.Duration
		start     func(*turn) *reloaded
	}{
		{"agent", "An agent", *reloads, 300 * time.Millisecond, startBusyAgent},
		{"small", fmt.Sprint("A gateway with ", smallFleet, " agents"), *reloads, 300 * time.Millisecond,
			func(t *turn) *reloaded { return startBusyGateway(t, smallFleet-busyStreams) }},
		{"large", fmt.Sprint("A gateway with ", *fleetSize, " idle agents besides"), 3, 2 * time.Second,
			func(t *turn) *reloaded { return startBusyGateway(t, *fleetSize) }},
	}
	table := []string{
		"| | Reloads | Median pause, ms | Longest pause, ms | All agents back, s | RSS MiB | Descriptors |",
		"|---|--:|--:|--:|--:|--:|--:|",
	}
	for _, c := range cases {
		b.Run(c.name, func(b *testing.B) {
			t := &turn{TB: b}
			defer t.end()
			daemon := c.start(t)
			var turns []figures
			for i, start := 0, time.Now(); i < c.reloads; i++ {
				if daemon.Daemon == daemon.gateway.Daemon { // an agent's successor counts afresh
					time.Sleep(time.Until(start.Add(time.Duration(i-spareCarriers) * time.Second)))
				}
				turns = append(turns, daemon.reload(t))
			}
			pauses := column(turns, "pause")
			if longest := slices.Max(pauses); longest > float64(c.maxPause.Milliseconds()) {
				b.Errorf("a stream paused for %.0f ms, and the target is %v: %.0f", longest, c.maxPause, pauses)
			}
			table = append(table, fmt.Sprintf("| %s | %d | %s | %s | %s | %s | %s |", c.row, c.reloads,
				number(quantile(pauses, 0.5)), number(slices.Max(pauses)), number(quantile(column(turns, "back"), 0.5)),
				flat(b, turns, "MiB", 0.1), flat(b, turns, "descriptors", 0.02)))
			b.ReportMetric(0, "ns/op")
		})
	}
	text := strings.Join(table, "\n") + "\n"
	fmt.Printf("\n%s\n%s\n", b.Name(), text)
	if *write && len(table) == 2+len(cases) {
		publish(b, "Reload", text, nil)
	}
}

// flat describes the medians of the first and the last fifth of the turns, and fails if
// the last is greater by more than the given share. A few turns show no trend.
func flat(b *testing.B, turns []figures, unit string, share float64) string {
	values, fifth := column(turns, unit), len(turns)/5
	if fifth == 0 {
		return number(quantile(values, 0.5))
	}
	first, last := quantile(values[:fifth], 0.5), quantile(values[len(values)-fifth:], 0.5)
	if last > first*(1+share) {
		b.Errorf("the daemon has grown from %.0f to %.0f %s", first, last, unit)
	}
	return number(first) + " → " + number(last)
}

// reloaded is a daemon under busy streams.
type reloaded struct {
	*rig.Daemon
	dir     string
	gateway *echoGateway
	echoes  *echoes
}

func (r *reloaded) reload(t *turn) figures {
	r.echoes.longestWait()
	start := time.Now()
	rig.Holdfast(t, "reload", "--dir", r.dir).Output()
	r.gateway.awaitAgents(t)
	back := time.Since(start)
	time.Sleep(reloadRest)
	return figures{
		"pause": r.echoes.longestWait().Seconds() * 1000, "back": back.Seconds(),
		"MiB": rss(t, r.Pid()) / (1 << 20), "descriptors": descriptors(t, r.Pid()),
	}
}

func startBusyAgent(t *turn) *reloaded {
	g, dir, entrance := startEchoGateway(t, 1), t.TempDir(), rig.FreeAddr(t)
	daemon := rig.Holdfast(t, "agent", "--dir", dir, "--token-file", rig.File(t, "token", g.token), "--forward", entrance+"=echo", "--log-level", "warn").Start()
	g.awaitAgents(t)
	return &reloaded{daemon, dir, g, keepBusy(t, func() (net.Conn, error) { return net.Dial("tcp", entrance) })}
}

// startBusyGateway gives each stream a real agent in this process. The idle agents are
// simulated in another, or the streams would wait for them in Go's scheduler.
func startBusyGateway(t *turn, idle int) *reloaded {
	g := startEchoGateway(t, busyStreams+idle)
	startCrowds(t, []string{g.addr}, enrolMany(t, g.dir, idle, 0), startRate)
	var agents int
	busy := keepBusy(t, func() (net.Conn, error) {
		agents++
		own := net.Dialer{LocalAddr: loopbackAddr(idle + agents)} // addresses take turns at the gateway
		a, err := agent.Open(agent.Config{Dir: t.TempDir(), Name: fmt.Sprint("busy", agents), Token: g.token, Dial: own.DialContext})
		must(t, err)
		t.closeLater(a)
		return a.Dial(t.Context(), "echo")
	})
	g.awaitAgents(t)
	return &reloaded{g.Daemon, g.dir, g, busy}
}

// An echoGateway has the service "echo", and a token for its agents.
type echoGateway struct {
	*rig.Daemon
	dir, addr, admin, token string
	agents                  int
}

func startEchoGateway(t *turn, agents int) *echoGateway {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.closeLater(echo)
	go acceptAll(echo, func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	})
	g := &echoGateway{dir: filepath.Join(t.TempDir(), "gateway"), addr: rig.FreeAddr(t), admin: rig.FreeAddr(t), agents: agents}
	rig.Holdfast(t, "init", "--dir", g.dir, "--name", g.addr).Output()
	token, err := openInstallation(t, g.dir).NewToken(t.Context(), holdfast.Invitation{Uses: agents + 1})
	must(t, err)
	g.token = token.String()
	g.Daemon = rig.Holdfast(t, "gateway", "--dir", g.dir, "--listen", g.addr, "--admin", g.admin,
		"--expose", "echo="+echo.Addr().String(), "--log-level", "warn").Start().WaitPort(g.addr)
	return g
}

func (g *echoGateway) awaitAgents(t *turn) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	rig.Eventually(t, "every agent to be online", func() bool {
		time.Sleep(90 * time.Millisecond) // asking costs the gateway time
		response, err := client.Get("http://" + g.admin + "/metrics")
		must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(t, err)
		return strings.Contains(string(text), fmt.Sprintf("\nholdfast_gateway_agents_online %d\n", g.agents))
	})
}

// echoes times the round trips of streams that are never quiet for more than 10 ms.
type echoes struct {
	underWay sync.RWMutex

	mu      sync.Mutex
	longest time.Duration
	over    bool
}

func keepBusy(t *turn, dial func() (net.Conn, error)) *echoes {
	e := new(echoes)
	for range busyStreams {
		stream, err := dial()
		must(t, err)
		t.closeLater(stream)
		go func() {
			for buf := make([]byte, 64); e.once(t, stream, buf); {
				time.Sleep(10 * time.Millisecond)
			}
		}()
	}
	t.Cleanup(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.over = true
	})
	return e
}

func (e *echoes) once(t *turn, stream net.Conn, buf []byte) (ok bool) {
	e.underWay.RLock()
	defer e.underWay.RUnlock()
	start := time.Now()
	err := request(stream, buf)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.longest = max(e.longest, time.Since(start)); err != nil && !e.over {
		t.Errorf("a stream was lost: %v", err)
	}
	return err == nil
}

// longestWait waits for the echoes that are under way, and covers those since its last call.
func (e *echoes) longestWait() (d time.Duration) {
	e.underWay.Lock()
	defer e.underWay.Unlock()
	d, e.longest = e.longest, 0
	return d
}
