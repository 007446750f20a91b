package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

const (
	// comeback is the promise for a fleet whose gateway is killed.
	comeback = 20 * time.Second
	// attemptTimeout is how long an agent waits for one edge.
	attemptTimeout = 10 * time.Second
	// idleWindow spans two of the monitor's rounds.
	idleWindow = 20 * time.Second
)

// BenchmarkCluster runs three gateways on PostgreSQL behind an edge. It compares
// the database's load with a tenth of the fleet connected and with all of it, and then
// kills the gateway that has the fleet. The agents share one address, so the edge
// sends them all to one gateway, and then all to another: the worst case.
func BenchmarkCluster(b *testing.B) {
	t := &turn{TB: b}
	defer t.end()
	c := startCluster(t)
	empty := c.gatewayMemory()
	// Figures that are printed show even if the promise is missed.
	report := func(value float64, unit string) {
		b.ReportMetric(value, unit)
		fmt.Printf("%12.2f %s\n", value, unit)
	}

	c.grow(*fleetSize / 10)
	few := c.idleLoad()
	c.grow(*fleetSize)
	all, agents := c.idleLoad(), float64(*fleetSize)
	for unit, value := range all {
		report(value, unit)
	}
	for _, unit := range []string{"statements/s", "rows/s", "pages/s", "WAL-B/s"} {
		report(all[unit]/few[unit], unit+"-all/tenth")
	}
	report((c.gatewayMemory()-empty)/1024/agents, "gateway-KiB/agent")
	report(c.ask(`SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables`)/agents, "database-B/agent")

	owner := slices.IndexFunc(c.gateways, func(g *rig.Daemon) bool { return descriptors(t, g.Pid()) > agents })
	killed, links := time.Now(), c.links.Load()
	c.gateways[owner].Kill()
	c.gateways = slices.Delete(c.gateways, owner, owner+1)
	cpu, ownCPU, dials := c.gatewayCPU(), cpuTime(t, os.Getpid()), c.dials.Load()
	c.awaitFleet(links + int64(c.size))
	took := time.Since(killed)
	report(took.Seconds(), "s-until-all-back")
	report(float64((c.gatewayCPU()-cpu).Microseconds())/agents, "gateway-µs/return")
	report(float64((cpuTime(t, os.Getpid())-ownCPU).Microseconds())/agents, "agent-µs/return")
	report(float64(c.dials.Load()-dials)/agents, "dials/return")
	b.ReportMetric(0, "ns/op")
	if took > comeback {
		b.Errorf("the fleet took %v to come back, and the promise is %v", took, comeback)
	}
}

type cluster struct {
	t        *turn
	postgres *rig.Postgres
	database string
	fleet    []*tls.Config
	gateways []*rig.Daemon
	edge     string

	ctx                  context.Context
	agents               sync.WaitGroup
	size                 int
	online, links, dials atomic.Int64
}

func startCluster(t *turn) *cluster {
	c := &cluster{t: t, edge: rig.FreeAddr(t), postgres: rig.StartPostgres(t, "fsync=on", "shared_preload_libraries=pg_stat_statements")}
	c.database = c.postgres.NewDatabase()
	c.postgres.Query(c.database, `CREATE EXTENSION pg_stat_statements`)
	// Enrolling one by one is quickest on SQLite in memory.
	first, err := os.MkdirTemp("/dev/shm", "holdfast")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(first) })
	rig.Holdfast(t, "init", "--dir", first, "--name", c.edge).Output()
	rig.Holdfast(t, "edges", "add", "--dir", first, "edge", c.edge).Output()
	inst := openInstallation(t, first)
	for i := range *fleetSize {
		cfg := clientTLS(t, inst, fmt.Sprint("a", i))
		cfg.NextProtos = []string{wire.LinkALPN}
		c.fleet = append(c.fleet, cfg)
	}
	must(t, inst.Close())
	rig.Holdfast(t, "db", "move", "--dir", first, "--db", c.database).Output()

	edge := []string{"edge", "--listen", c.edge, "--pin", inst.Pin().String(), "--max-per-source", "100000"}
	for range 3 {
		dir, origin := t.TempDir(), rig.FreeAddr(t)
		for _, name := range []string{"ca.key", "ca.crt", "database.url"} {
			data, err := os.ReadFile(filepath.Join(first, name))
			must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600)))
		}
		g := rig.Holdfast(t, "gateway", "--dir", dir, "--listen", origin, "--peer-listen", "127.0.0.1:0").Start().WaitPort(origin)
		c.gateways, edge = append(c.gateways, g), append(edge, "--origin", origin)
	}
	rig.Holdfast(t, edge...).Start().WaitPort(c.edge)

	var stop context.CancelFunc
	c.ctx, stop = context.WithCancel(t.Context())
	t.Cleanup(func() {
		stop()
		c.agents.Wait()
	})
	return c
}

// grow starts agents until there are that many, and waits for them to connect.
func (c *cluster) grow(size int) {
	for ; c.size < size; c.size++ {
		cfg := c.fleet[c.size]
		c.agents.Go(func() { c.simulate(cfg) })
	}
	c.awaitFleet(0)
}

// awaitFleet waits until all agents are online, and that many links have begun. It
// is patient, so that a slow machine gives a figure too.
func (c *cluster) awaitFleet(links int64) {
	for giveUp := time.Now().Add(5 * time.Minute); c.links.Load() < links || c.online.Load() < int64(c.size); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			c.t.Fatalf("only %d agents of %d have connected", c.online.Load(), c.size)
		}
	}
}

// simulate is an idle agent with its real link and its real waits, and without
// its state directory.
func (c *cluster) simulate(cfg *tls.Config) {
	const maxBackoff, stagger = 30 * time.Second, 300 * time.Millisecond
	hello := &wire.Hello{Dialled: c.edge, Run: rand.Uint64()}
	for failures := 0; c.ctx.Err() == nil; {
		attached, err := c.carry(cfg, hello)
		wait := rand.N(stagger)
		if failures++; attached {
			failures = 0
		} else {
			wait = pace.Backoff(failures, maxBackoff, rand.Float64())
		}
		if refusal, ok := errors.AsType[*holdfast.Error](err); ok {
			wait = max(wait, refusal.RetryAfter)
		}
		select {
		case <-time.After(wait):
		case <-c.ctx.Done():
		}
	}
}

// carry runs one carrier to its end, and leaves in hello what the next must say.
func (c *cluster) carry(cfg *tls.Config, hello *wire.Hello) (attached bool, err error) {
	c.dials.Add(1)
	giveUp := time.Now().Add(attemptTimeout)
	raw, err := (&net.Dialer{Deadline: giveUp}).DialContext(c.ctx, "tcp", c.edge)
	if err != nil {
		return false, err
	}
	defer raw.Close()
	_ = raw.SetDeadline(giveUp) // until Attach lifts it
	defer context.AfterFunc(c.ctx, func() { raw.Close() })()
	conn := tls.Client(link.Socket(raw), cfg)
	answer, err := greeting.Hello(c.ctx, conn, hello)
	if err != nil {
		return false, err
	}
	hello.Link, hello.Owner, hello.Returning = answer.Link, answer.Owner, true

	changed, ended := make(chan struct{}, 1), make(chan error, 1)
	l := link.New(link.Config{Side: link.AgentSide, Grace: time.Minute, Changed: changed})
	defer l.Close(net.ErrClosed)
	carrier, err := l.Attach(link.Path{Conn: conn})
	if err != nil {
		return false, err
	}
	go func() { ended <- carrier.Run() }()
	for !l.State().Attached {
		select {
		case <-changed:
		case err := <-ended:
			return false, err
		}
	}
	c.links.Add(1)
	c.online.Add(1)
	defer c.online.Add(-1)
	return true, <-ended
}

// idleLoad measures what the database and the gateways do while the fleet does nothing.
func (c *cluster) idleLoad() figures {
	sample := func() figures {
		return figures{
			"statements/s":  c.ask(`SELECT sum(calls) FROM pg_stat_statements`),
			"rows/s":        c.ask(`SELECT sum(rows) FROM pg_stat_statements`),
			"pages/s":       c.ask(`SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements`),
			"WAL-B/s":       c.ask(`SELECT sum(wal_bytes) FROM pg_stat_statements`),
			"gateway-cores": c.gatewayCPU().Seconds(),
		}
	}
	time.Sleep(5 * time.Second) // for pings to slow down
	began, before := time.Now(), sample()
	time.Sleep(idleWindow)
	elapsed, load := time.Since(began), sample()
	for unit := range load {
		load[unit] = (load[unit] - before[unit]) / elapsed.Seconds()
	}
	return load
}

func (c *cluster) ask(query string) (n float64) {
	_, err := fmt.Sscan(c.postgres.Query(c.database, query), &n)
	must(c.t, err)
	return n
}

func (c *cluster) gatewayCPU() (sum time.Duration) {
	for _, g := range c.gateways {
		sum += cpuTime(c.t, g.Pid())
	}
	return sum
}

func (c *cluster) gatewayMemory() (bytes float64) {
	for _, g := range c.gateways {
		bytes += rss(c.t, g.Pid())
	}
	return bytes
}
