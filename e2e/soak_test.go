package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/test/rig"
)

var soak = flag.Duration("soak", 0, "how long to soak the real binaries; also turns on the sabotage test")

// soakBatch is how many messages are sent at a time.
const soakBatch = 20

func needSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("it is slow; make soak runs it")
	}
}

func TestTheStormCatchesSabotage(t *testing.T) {
	for name, c := range map[string]struct{ file, right, wrong string }{
		"replay":                {"internal/link/replay.go", "r.cursor, r.sent = r.frames.head, position", "r.cursor, r.sent = nil, r.end()"},
		"fencing":               {"internal/link/read.go", "if c.err != nil {\n\t\treturn nil, 0, c.err", "if c.err != nil && !t.Counted() {\n\t\treturn nil, 0, c.err"},
		"duplicate suppression": {"internal/mailbox/inbox.go", "if letter.Seq <= tx.Mark(", "if false && letter.Seq <= tx.Mark("},
		"never EOF":             {"internal/link/stream_io.go", "case s.gotFin:", "case s.gotFin || s.err != nil:"},
		"never twice":           {"internal/mailbox/consumer.go", "if l.Running == store.RunningOnce || c.as == store.RunningOnce {", "if false {"},
		"one handler at a time": {"internal/mailbox/consumer.go", "|| !tx.MayTake(", "|| false && !tx.MayTake("},
		"relaying":              {"gateway/relay.go", `if owner != "" &&`, `if false && owner != "" &&`},
		"one lease":             {"internal/cluster/heartbeat.go", "began.Add(trustTime)", "began.Add(10 * trustTime)"},

		"a snapshot without unread bytes": {"internal/link/snapshot.go", "In: s.in.save(), ", ""},
		// An agent leaves the snapshot that it has used to its successor, which prefers it.
		"a snapshot used twice": {"internal/link/handover/links.go", "restored, streams := link.Restore(", `
			if saved := &l.p.past.Links[l.index]; saved.Kind == "agent" && l.p.past.Values["used"] != nil {
				saved.State = nil
				json.Unmarshal(l.p.past.Values["used"], &saved.State)
			} else if saved.Kind == "agent" {
				used, _ := json.Marshal(saved.State)
				l.p.next.Values = map[string][]byte{"used": used}
			}
			restored, streams := link.Restore(`},
	} {
		t.Run(name, func(t *testing.T) {
			storm := exec.CommandContext(t.Context(), "go", "test", "../agent", "-overlay", sabotage(t, c.file, c.right, c.wrong),
				"-vet=off", "-run", "InAStorm", "-storms", "200")
			out, _ := storm.CombinedOutput()
			caught := regexp.MustCompile(`FAIL: TestThePromisesHoldInAStorm/seed.*\n.*`).Find(out)
			if caught == nil {
				t.Fatalf("the storm did not fail:\n%s", out)
			}
			t.Logf("%s", caught)
		})
	}
}

// sabotage returns the file of an overlay in which wrong stands for right.
func sabotage(t *testing.T, file, right, wrong string) string {
	path, _ := filepath.Abs(filepath.Join("..", file))
	source, err := os.ReadFile(path)
	if err != nil || strings.Count(string(source), right) != 1 {
		t.Fatalf("%s does not have %q once: %v", file, right, err)
	}
	needSoak(t) // only now, so that every run notices a pattern that has gone stale
	broken := rig.File(t, "broken.go", strings.Replace(string(source), right, wrong, 1))
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {path: broken}})
	return rig.File(t, "overlay.json", string(overlay))
}

func TestTheLinksTestsCatchSabotageOfSnapshots(t *testing.T) {
	for name, c := range map[string]struct{ right, wrong string }{
		"unread bytes":  {"In: s.in.save(), ", ""},
		"unsent bytes":  {"Out: s.out.save(), ", ""},
		"half a frame":  {"Partial: partial,", "Partial: partial[:0],"},
		"bytes go once": {"s.in.clear()", ""},
	} {
		t.Run(name, func(t *testing.T) {
			overlay := sabotage(t, "internal/link/snapshot.go", c.right, c.wrong)
			out, _ := exec.CommandContext(t.Context(), "go", "test", "../internal/link", "-overlay", overlay,
				"-vet=off", "-timeout", "2m", "-run", "Snapshot|TakenOver|Restored").CombinedOutput()
			if !strings.Contains(string(out), "--- FAIL") {
				t.Fatalf("no test failed:\n%s", out)
			}
		})
	}
}

// TestRealBinariesStayFlatUnderFaults kills and freezes edges under streams and
// messages, mostly while the host is in trouble too, and compares the daemons'
// last third with their middle third.
func TestRealBinariesStayFlatUnderFaults(t *testing.T) {
	needSoak(t)
	const agentAdmin, edgeAdmin = "127.0.0.1:9101", "127.0.0.1:9102"
	s := rig.NewSite(t, 3)
	host := newTroubledHost(t, s)
	s.Dir = host.moveToDisk(s.Dir)
	gateway := host.start(ampleLimit, "gateway", "--dir", s.Dir, "--listen", rig.SiteOrigin, "--expose", "up="+gatewayBackend, "--admin", adminAddr,
		"--access-log", filepath.Join(host.disk.Dir, "access.log")).WaitPort(rig.SiteOrigin)
	s.StartEdges()
	lasting := s.EdgeAddrs[0] // it is frozen but never killed, so that it can be measured
	s.Edges[lasting].Kill()
	s.Edges[lasting] = host.start(tightLimit, "edge", "--listen", lasting, "--bind", "127.0.1.1", "--origin", rig.SiteOrigin, "--admin", edgeAdmin).WaitPort(edgeAdmin)
	agent := s.StartAgent("acme")
	agent.Stop()
	agent.Dir = host.moveToDisk(agent.Dir)
	agent.Daemon = host.start(tightLimit, "agent", "--dir", agent.Dir, "--forward", upEntrance+"=up", "--failback-interval", "5s", "--admin", agentAdmin)
	agent.WaitConnected()
	go serveEchoes(s.Listen(gatewayBackend))
	consumer := s.Holdfast("recv", "--dir", s.Dir, "soak", "--follow").Start()

	ctx, stop := context.WithTimeout(t.Context(), *soak)
	defer stop()
	load, ctx := errgroup.WithContext(ctx)
	var streams, moved atomic.Int64
	for range 4 {
		load.Go(func() error {
			for ctx.Err() == nil {
				if err := echoThrough(t.Context(), s, 1<<rand.N(21), &moved); err != nil {
					return err
				}
				streams.Add(1)
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
	}

	daemons := map[string]*rig.Daemon{adminAddr: gateway, agentAdmin: agent.Daemon, edgeAdmin: s.Edges[lasting]}
	troubles := []func() (end func()){func() func() { return func() {} }, host.stallLogs, host.fillDisk, host.crowdAgent}
	samples := map[string][]float64{}
	var faults, kills, messages int
	for ; ctx.Err() == nil; faults++ {
		endTrouble := troubles[faults%len(troubles)]()
		sent := s.Holdfast("send", "--dir", agent.Dir, "soak", "--lines").Input(strings.Repeat("tick\n", soakBatch)).Run()
		if sent.Status != 0 && (!host.full || !strings.Contains(sent.Stderr, "the disk is full")) {
			t.Fatalf("send: %+v", sent)
		}
		messages += strings.Count(sent.Stdout, "\n")
		// A fixed pattern could fall in step with the agent's moves, and never kill.
		if edge := agent.WaitConnected(); edge != lasting && rand.N(3) > 0 {
			kills++
			agent.KillEdge()
		} else {
			s.Edges[edge].Pause()
			time.Sleep(time.Second)
			s.Edges[edge].Resume()
		}
		endTrouble()
		time.Sleep(2 * time.Second)
		for admin, d := range daemons {
			name := map[string]string{adminAddr: "gateway", agentAdmin: "agent", edgeAdmin: "edge"}[admin]
			goroutines := "go_goroutines"
			if d == agent.Daemon {
				goroutines = "holdfast_agent_goroutines"
			}
			sample(samples, name, d.Pid())
			samples[name+" goroutines"] = append(samples[name+" goroutines"], metricAt(t, s, admin, goroutines))
		}
	}
	if err := load.Wait(); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "every message", func() bool { return strings.Count(consumer.Stdout(), "\n") == messages })

	t.Logf("%d faults (%d kills), %d streams, %d MiB echoed, %d messages", faults, kills, streams.Load(), moved.Load()>>20, messages)
	wantFlat(t, samples)
}

func serveEchoes(ln net.Listener) {
	for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

// sample adds a process's memory and descriptors.
func sample(samples map[string][]float64, name string, pid int) {
	fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, resident float64
	_, _ = fmt.Sscan(string(statm), &size, &resident)
	samples[name+" MiB"] = append(samples[name+" MiB"], resident*float64(os.Getpagesize())/(1<<20))
	samples[name+" descriptors"] = append(samples[name+" descriptors"], float64(len(fds)))
}

// wantFlat compares the last third of each series with its middle third.
func wantFlat(t *testing.T, samples map[string][]float64) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, what := range slices.Sorted(maps.Keys(samples)) {
		third := len(samples[what]) / 3
		middle, last := median(samples[what][third:2*third]), median(samples[what][2*third:])
		t.Logf("%s: %.1f, then %.1f", what, middle, last)
		if last > 1.1*middle+4 {
			t.Errorf("%s is growing", what)
		}
	}
}

func echoThrough(ctx context.Context, s *rig.Site, size int64, moved *atomic.Int64) error {
	conn, err := s.DialContext(ctx, "tcp", upEntrance)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	go func() { // the read fails if this does
		_, _ = io.Copy(conn, seededBytes(1, size))
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	var matched atomic.Int64
	if err := compareBytes(conn, seededBytes(1, size), &matched); err != nil || matched.Load() != size {
		return fmt.Errorf("%d bytes of %d came back: %w", matched.Load(), size, err)
	}
	moved.Add(size)
	return nil
}
