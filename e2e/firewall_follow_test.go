package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/cli/firewall"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// A notifySocket plays systemd's part for a unit of Type=notify.
type notifySocket struct {
	t *testing.T
	net.PacketConn
}

func startNotifying(t *testing.T, cmd *rig.Cmd) (*rig.Daemon, notifySocket) {
	// A test's own directory can be too long for the name of a socket.
	dir, err := os.MkdirTemp("", "notify") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	path := filepath.Join(dir, "socket")
	conn, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=1000000")
	return cmd.Start(), notifySocket{t, conn}
}

func (s notifySocket) await(state string) {
	s.t.Helper()
	err := s.SetReadDeadline(time.Now().Add(time.Minute))
	for buf, n := make([]byte, 64), 0; err == nil && string(buf[:n]) != state; {
		n, _, err = s.ReadFrom(buf)
	}
	if err != nil {
		s.t.Fatalf("waiting for %s: %v", state, err)
	}
}

// follow returns once the daemon has told systemd that it is ready.
func (d *dockerHost) follow() *rig.Daemon {
	daemon, socket := startNotifying(d.t, d.firewall("apply", "--follow"))
	socket.await("READY=1")
	return daemon
}

func (d *dockerHost) awaitOpen(from *rig.Host) {
	d.t.Helper()
	rig.Eventually(d.t, "the port to open", func() bool { return d.dial(from, d.host.Addr(443), time.Second) == nil })
}

func (d *dockerHost) awaitDropped(from *rig.Host) {
	d.t.Helper()
	rig.Eventually(d.t, "the port to close", func() bool {
		return os.IsTimeout(d.dial(from, d.host.Addr(443), time.Second)) && os.IsTimeout(d.dial(from, d.host.Addr6(443), time.Second))
	})
}

func TestFirewallUnitKeepsTheRulesTrue(t *testing.T) {
	forEachFirewall(t, func(t *testing.T, d *dockerHost) {
		daemon := d.follow()
		d.expectDropped(d.stranger, d.host.Addr(443))

		t.Log("a flush, which takes Docker's rules too, and Docker's return")
		d.sh("nft flush ruleset")
		d.awaitDropped(d.stranger)
		d.expectOpen(d.edge, d.host.Addr(443))
		d.publishIPv4()
		rig.Eventually(t, "a clean check", func() bool { return d.firewall("check").Run().Status == 0 })
		d.expectDropped(d.stranger, d.host.Addr(443))

		t.Log("edges come and go, down to none")
		d.register("b", d.stranger)
		d.awaitOpen(d.stranger)
		rig.Holdfast(t, "edges", "remove", "--dir", d.dir, "a").Output()
		d.awaitDropped(d.edge)
		rig.Holdfast(t, "edges", "remove", "--dir", d.dir, "b").Output()
		d.awaitDropped(d.stranger)

		if got := daemon.Stop(); got.Status != 0 {
			t.Errorf("it stopped with %+v", got)
		}
		d.expectDropped(d.stranger, d.host.Addr(443))
	})
}

func TestFirewallUnitGuardsAPortThatDockerPublishesLater(t *testing.T) {
	for _, backend := range []string{"nftables", "docker-user"} {
		t.Run(backend, func(t *testing.T) {
			d := newDockerHost(t, backend)
			d.follow().Stop() // so that it repairs nothing
			d.publishBoth()
			d.expectDropped(d.stranger, d.host.Addr(443), d.host.Addr6(443))
			d.expectOpen(d.edge, d.host.Addr(443), d.host.Addr6(443))
			d.firewall("check").Output()
		})
	}
}

func TestFirewallCheckFindsIPv6ThatDockerForwardsPastDockerUser(t *testing.T) {
	d := newDockerHost(t, "docker-user")
	d.publishBoth()
	d.sh("ip6tables -D FORWARD -j DOCKER-USER; ip6tables -F DOCKER-USER; ip6tables -X DOCKER-USER")
	d.firewall("apply").Run()
	d.expectOpen(d.stranger, d.host.Addr6(443))
	d.expectFinding(firewall.Bypassed, "ip6tables FORWARD")
}

func TestFirewallUnitClosesThePortWithoutItsDatabase(t *testing.T) {
	d := newDockerHost(t, "nftables")
	postgres := rig.StartPostgres(t)
	d.dir = filepath.Join(t.TempDir(), "shared")
	rig.Holdfast(t, "init", "--dir", d.dir, "--name", "edges.test:443", "--origin", d.host.Addr(443),
		"--db-file", rig.File(t, "url", postgres.NewDatabase())).Output()
	daemon := d.follow()
	d.expectOpen(d.stranger, d.host.Addr(443)) // until the first edge
	d.register("a", d.edge)
	d.awaitDropped(d.stranger)

	t.Log("a boot at which PostgreSQL is down")
	daemon.Kill()
	postgres.Signal(syscall.SIGQUIT)
	postgres.Wait()
	d.sh("nft flush ruleset")
	daemon = d.follow()
	d.expectDropped(d.stranger, d.host.Addr(443), d.host.Addr6(443))
	d.expectOpen(d.edge, d.host.Addr(443))
	daemon.WaitLog("cannot read the edges")
	d.sh("nft flush ruleset")
	d.awaitDropped(d.stranger)

	postgres.Restart()
	d.register("b", d.stranger)
	d.awaitOpen(d.stranger)
}

func TestFirewallUnitReplacesADamagedFileOfEdges(t *testing.T) {
	d := newDockerHost(t, "nftables")
	path := filepath.Join(d.dir, "firewall.json")
	if err := os.WriteFile(path, []byte(`{"closed":tr`), 0o600); err != nil {
		t.Fatal(err)
	}
	d.follow()
	d.expectDropped(d.stranger, d.host.Addr(443))
	if saved, err := os.ReadFile(path); err != nil || !strings.Contains(string(saved), d.edge.V4.String()) {
		t.Errorf("it saved %s, %v", saved, err)
	}
}
