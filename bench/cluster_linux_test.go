package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// A cluster is the real binaries of an installation. Each edge has an address of
// its own, and the gateways offer the service "bench" of [serveStream].
type cluster struct {
	t        *turn
	dir      string
	inst     *installation.Installation
	postgres *rig.Postgres // nil on SQLite

	gateways, edges []*rig.Daemon
	// These are in step with them. Origins are where gateways listen for edges, and
	// peers where they do for each other.
	origins, peers, edgeAddrs []string
}

// newCluster makes an installation with that many edges, and starts nothing but its database.
func newCluster(t *turn, shared bool, edges int) *cluster {
	c := &cluster{t: t, dir: t.TempDir()}
	_, port, _ := net.SplitHostPort(rig.FreeAddr(t))
	settings := installation.Settings{Name: "127.0.1.1:" + port}
	if shared {
		c.postgres = rig.StartPostgres(t, "fsync=on", "shared_buffers=128MB", "shared_preload_libraries=pg_stat_statements")
		settings.Database = c.postgres.NewDatabase()
		c.postgres.Query(settings.Database, `CREATE EXTENSION pg_stat_statements`)
	}
	made, err := installation.Init(t.Context(), c.dir, settings)
	must(t, err)
	must(t, made.Close())
	c.inst = openInstallation(t, c.dir)
	for i := range edges {
		addr := fmt.Sprintf("127.0.1.%d:%s", i+1, port)
		rig.Holdfast(t, "edges", "add", "--dir", c.dir, fmt.Sprint("e", i), addr).Output()
		c.edgeAddrs = append(c.edgeAddrs, addr)
	}
	return c
}

// start runs that many gateways with some more flags, and the edges.
func (c *cluster) start(gateways int, flags ...string) {
	t := c.t
	backend, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.closeLater(backend)
	go acceptAll(backend, serveAndClose)

	for range gateways {
		origin, peer := rig.FreeAddr(t), rig.FreeAddr(t)
		args := []string{"gateway", "--listen", origin, "--expose", "bench=" + backend.Addr().String()}
		if c.postgres == nil {
			args = append(args, "--dir", c.dir)
		} else {
			args = append(args, "--dir", c.copyDir(), "--peer-listen", peer)
		}
		g := rig.Holdfast(t, append(args, flags...)...).Start().WaitPort(origin)
		c.gateways, c.origins, c.peers = append(c.gateways, g), append(c.origins, origin), append(c.peers, peer)
	}
	for _, addr := range c.edgeAddrs {
		host, _, _ := net.SplitHostPort(addr)
		edge := rig.Holdfast(t, "edge", "--listen", addr, "--bind", host, "--pin", c.inst.Pin().String(), "--origin", strings.Join(c.origins, ","))
		c.edges = append(c.edges, edge.Start().WaitPort(addr))
	}
}

func (c *cluster) copyDir() string {
	dir := c.t.TempDir()
	for _, name := range []string{"ca.key", "ca.crt", "database.url"} {
		data, err := os.ReadFile(filepath.Join(c.dir, name))
		must(c.t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600)))
	}
	return dir
}

// realAgent connects from the nth loopback address, through the first of edges that answers.
func (c *cluster) realAgent(name string, n int, edges ...string) *agent.Agent {
	token, err := c.inst.NewToken(c.t.Context(), holdfast.Invitation{Agent: name})
	must(c.t, err)
	a, err := agent.Open(agent.Config{
		Dir: c.t.TempDir(), Token: token.String(),
		Dial: func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
			for _, edge := range edges {
				if conn, err = (&net.Dialer{LocalAddr: loopbackAddr(n)}).DialContext(ctx, network, edge); err == nil {
					break
				}
			}
			return conn, err
		},
	})
	must(c.t, err)
	c.t.closeLater(a)
	rig.Eventually(c.t, "agent "+name, func() bool { return a.Status().Connected })
	return a
}

// gatewayOf returns the index of the gateway that has an agent's link.
func (c *cluster) gatewayOf(agent string) int {
	var peer string
	must(c.t, c.inst.Store().QueryRowContext(c.t.Context(),
		`SELECT address FROM placements JOIN gateways ON id = gateway WHERE agent = $1`, agent).Scan(&peer))
	return slices.Index(c.peers, peer)
}

func (c *cluster) ask(query string) (n float64) {
	must(c.t, c.inst.Store().QueryRowContext(c.t.Context(), query).Scan(&n))
	return n
}

// usage is what a cluster has used since it started. CPU is in seconds.
type usage struct {
	at                        time.Time
	gateways, edges, database float64
	statements, logBytes      float64
}

func (c *cluster) usage() usage {
	u := usage{at: time.Now(), gateways: sumOver(c.t, c.gateways, cpuSeconds), edges: sumOver(c.t, c.edges, cpuSeconds)}
	if c.postgres != nil {
		u.database = familyCPU(c.t, c.postgres.Pid())
		u.statements = c.ask(`SELECT sum(calls) FROM pg_stat_statements`)
		u.logBytes = c.ask(`SELECT pg_current_wal_lsn() - '0/0'`)
	}
	return u
}

// rateSince returns the usage in each second since before. No daemon may have ended meanwhile.
func (c *cluster) rateSince(before usage) usage {
	now := c.usage()
	seconds := now.at.Sub(before.at).Seconds()
	return usage{
		gateways: (now.gateways - before.gateways) / seconds, edges: (now.edges - before.edges) / seconds,
		database:   (now.database - before.database) / seconds,
		statements: (now.statements - before.statements) / seconds, logBytes: (now.logBytes - before.logBytes) / seconds,
	}
}
