package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/cli/firewall"
	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// dockerHost is a gateway's host whose container publishes its port 8443 as
// 443, with an edge and a stranger beside it. No Docker engine runs: its rules
// are imitated.
type dockerHost struct {
	t                               *testing.T
	dir, backend                    string
	host, container, edge, stranger *rig.Host
}

func newDockerHost(t *testing.T, backend string) *dockerHost {
	t.Parallel()
	lan := rig.NewLAN(t)
	d := &dockerHost{t: t, backend: backend, host: lan.Host(), edge: lan.Host(), stranger: lan.Host()}
	d.container = d.host.Bridge("docker0", "172.17.0.1/16", "fd00:d::1/64").Host()
	d.host.Sysctl("ipv4/ip_forward", "1")
	d.host.Sysctl("ipv6/conf/all/forwarding", "1")
	d.container.Listen(":8443")
	d.host.Listen(":443") // the userland proxy, which takes what DNAT leaves
	d.host.Listen(":22")
	d.edge.Listen(":443")

	d.dir = filepath.Join(t.TempDir(), "gateway")
	rig.Holdfast(t, "init", "--dir", d.dir, "--name", "edges.test:443", "--origin", d.host.Addr(443)).Output()
	d.register("a", d.edge)
	return d
}

func (d *dockerHost) register(name string, edge *rig.Host) {
	rig.Holdfast(d.t, "edges", "add", "--dir", d.dir, name, edge.Addr(443), edge.Addr6(443)).Output()
}

func (d *dockerHost) publishWithIptables(tool string, container netip.Addr) {
	d.sh(tool + " -S DOCKER-USER || " + tool + " -N DOCKER-USER") // Docker keeps the rules that it finds there
	rig.Command(d.t, tool+"-restore", "--noflush").On(d.host).Input(fmt.Sprintf(`*nat
:DOCKER -
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A DOCKER ! -i docker0 -p tcp --dport 443 -j DNAT --to-destination %v
-A POSTROUTING -s %v ! -o docker0 -j MASQUERADE
COMMIT
*filter
:FORWARD DROP
:DOCKER -
-A FORWARD -j DOCKER-USER
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -o docker0 -d %[2]v -p tcp --dport 8443 -j ACCEPT
-A FORWARD -i docker0 -j ACCEPT
-A DOCKER-USER -j RETURN
COMMIT
`, netip.AddrPortFrom(container, 8443), container)).Output()
}

func (d *dockerHost) publishIPv4() { d.publishWithIptables("iptables", d.container.V4) }

func (d *dockerHost) publishBoth() {
	d.publishIPv4()
	d.publishWithIptables("ip6tables", d.container.V6)
}

func (d *dockerHost) publishWithNftables() {
	d.host.Nft(fmt.Sprintf(`table ip docker-bridges {
		chain prerouting {
			type nat hook prerouting priority dstnat
			fib daddr type local iifname != "docker0" tcp dport 443 dnat to %[1]v:8443
		}
		chain postrouting {
			type nat hook postrouting priority srcnat
			ip saddr %[1]v oifname != "docker0" masquerade
		}
	}`, d.container.V4))
}

func (d *dockerHost) firewall(args ...string) *rig.Cmd {
	return rig.Holdfast(d.t, append([]string{"firewall"}, append(args, "--dir", d.dir, "--backend", d.backend)...)...).On(d.host)
}

func (d *dockerHost) sh(script string) string {
	return rig.Command(d.t, "sh", "-ec", `PATH=$PATH:/usr/sbin; `+script).On(d.host).Output()
}

// ruleset lists every rule on the host, without counters.
func (d *dockerHost) ruleset() string {
	return d.sh(`iptables -S; iptables -t nat -S; ip6tables -S; ip6tables -t nat -S
		nft list tables | grep -v -e ' filter$' -e ' nat$' | sort | xargs -r -L1 nft -s list`)
}

func (d *dockerHost) expectOpen(from *rig.Host, addrs ...string) {
	d.t.Helper()
	for _, addr := range addrs {
		if err := d.dial(from, addr, 20*time.Second); err != nil {
			d.t.Errorf("from %v: %v", from.V4, err)
		}
	}
}

func (d *dockerHost) expectDropped(from *rig.Host, addrs ...string) {
	d.t.Helper()
	for _, addr := range addrs {
		// A handshake between namespaces takes microseconds.
		if err := d.dial(from, addr, 200*time.Millisecond); !os.IsTimeout(err) {
			d.t.Errorf("from %v to %s: got %v, want silence", from.V4, addr, err)
		}
	}
}

func (d *dockerHost) dial(from *rig.Host, addr string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), timeout)
	defer cancel()
	c, err := from.DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return c.Close()
}

func (d *dockerHost) expectFinding(problem firewall.Problem, detail string) {
	d.t.Helper()
	result := d.firewall("check", "--json").Run()
	var findings []firewall.Finding
	if err := json.Unmarshal([]byte(result.Stdout), &findings); err != nil || result.Status != 1 ||
		!slices.ContainsFunc(findings, func(f firewall.Finding) bool {
			return f.Problem == problem && strings.Contains(f.Detail, detail)
		}) {
		d.t.Errorf("check gave %+v, want status 1 and %s: %s", result, problem, detail)
	}
}

func TestFirewallAdmitsOnlyEdgesAndLetsProbesOut(t *testing.T) {
	for _, c := range []struct {
		name, backend string
		publish       func(*dockerHost)
		probeIPv6     bool
	}{
		{"nftables, IPv6 by userland proxy", "nftables", (*dockerHost).publishIPv4, false},
		{"nftables, IPv6 by DNAT", "nftables", (*dockerHost).publishBoth, true},
		{"nftables, Docker on nftables", "nftables", (*dockerHost).publishWithNftables, false},
		{"DOCKER-USER, IPv6 by userland proxy", "docker-user", (*dockerHost).publishIPv4, false},
		{"DOCKER-USER, IPv6 by DNAT", "docker-user", (*dockerHost).publishBoth, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDockerHost(t, c.backend)
			c.publish(d)
			gateway := []string{d.host.Addr(443), d.host.Addr6(443)}
			d.expectOpen(d.stranger, gateway...)

			d.firewall("apply").Output()
			d.expectOpen(d.edge, gateway...)
			d.expectDropped(d.stranger, gateway...)
			d.expectOpen(d.stranger, d.host.Addr(22), d.host.Addr6(22))
			d.expectOpen(d.host, "127.0.0.1:443", "[::1]:443", d.edge.Addr(443), d.edge.Addr6(443))
			d.expectOpen(d.container, d.edge.Addr(443))
			if c.probeIPv6 {
				d.expectOpen(d.container, d.edge.Addr6(443))
			}

			d.expectDropped(d.container, d.host.Addr(443))
			d.firewall("apply", "--allow", "172.17.0.0/16").Output()
			d.expectOpen(d.container, d.host.Addr(443))
			d.firewall("apply", "--allow", "0.0.0.0/0,::/0").Output()
			d.expectOpen(d.stranger, gateway...)
		})
	}
}

func forEachFirewall(t *testing.T, test func(*testing.T, *dockerHost)) {
	for _, backend := range []string{"nftables", "docker-user"} {
		t.Run(backend, func(t *testing.T) {
			d := newDockerHost(t, backend)
			d.publishIPv4()
			test(t, d)
		})
	}
}

func TestFirewallApplyIsRepeatableAndTouchesNoOtherRule(t *testing.T) {
	forEachFirewall(t, func(t *testing.T, d *dockerHost) {
		d.sh(`iptables -I DOCKER-USER -s 192.0.2.1 -j DROP; ip6tables -A INPUT -p udp -j DROP
			nft add table inet theirs; nft add chain inet theirs edges`)
		before := d.ruleset()
		d.firewall("apply").Output()
		applied := d.ruleset()
		d.firewall("apply").Output()
		if again := d.ruleset(); again != applied {
			t.Errorf("a second apply changed\n%s\ninto\n%s", applied, again)
		}
		d.firewall("apply", "--port", "22").Output()
		d.firewall("check").Output()

		removal := manual.Read(t, "docs/guides/firewall.md").Find(t, firewallRemoval[d.backend])
		for _, port := range []string{"443", "22"} {
			d.sh(strings.NewReplacer("sudo ", "", "7443", port).Replace(removal))
		}
		if after := d.ruleset(); after != before {
			t.Errorf("applying and removing changed\n%s\ninto\n%s", before, after)
		}
	})
}

// firewallRemoval finds each back end's commands in the guide.
var firewallRemoval = map[string]string{"nftables": "nft delete", "docker-user": "iptables ip6tables"}

func TestFirewallPrintsWhatInstallsTheSameRules(t *testing.T) {
	forEachFirewall(t, func(t *testing.T, d *dockerHost) {
		script := d.firewall("print").Output()
		d.expectFinding(firewall.Missing, "443")
		for range 2 {
			if d.backend == "nftables" {
				d.host.Nft(script)
			} else {
				d.sh(script)
			}
		}
		if got := d.firewall("check", "--json").Output(); got != "[]" {
			t.Errorf("check printed %s", got)
		}
	})
}

func TestFirewallFollowsTheRegisteredEdges(t *testing.T) {
	forEachFirewall(t, func(t *testing.T, d *dockerHost) {
		d.firewall("apply").Output()
		d.register("b", d.stranger)
		rig.Holdfast(t, "edges", "remove", "--dir", d.dir, "a").Output()
		d.expectFinding(firewall.Missing, d.stranger.V6.String())
		d.expectFinding(firewall.Stale, d.edge.V4.String())
		d.firewall("apply").Output()
		d.expectOpen(d.stranger, d.host.Addr(443))
		d.expectDropped(d.edge, d.host.Addr(443))

		rig.Holdfast(t, "edges", "remove", "--dir", d.dir, "b").Output()
		d.firewall("apply").Output()
		d.expectDropped(d.stranger, d.host.Addr(443))

		d.dir = filepath.Join(t.TempDir(), "new")
		rig.Holdfast(t, "init", "--dir", d.dir, "--name", "edges.test:443", "--origin", d.host.Addr(22)).Output()
		before := d.ruleset()
		if got := d.firewall("apply").Run(); got.Status != 1 || !strings.Contains(got.Stderr, "no edge is registered") || d.ruleset() != before {
			t.Errorf("apply before the first edge gave %+v and left\n%s", got, d.ruleset())
		}
	})
}

// Where nothing tracked connections before, the kernel takes whoever speaks next
// for the one who dialled.
func TestFirewallCutsAStrangerWhoWasAlreadyConnected(t *testing.T) {
	for _, backend := range []string{"nftables", "docker-user"} {
		t.Run(backend, func(t *testing.T) {
			d := newDockerHost(t, backend)
			d.sh("iptables -N DOCKER-USER; iptables -A FORWARD -j DOCKER-USER")
			ln := d.host.Listen(":4443")
			connect := func(from *rig.Host, addr string) (client, server net.Conn) {
				client, err := from.DialContext(t.Context(), "tcp", addr)
				if err == nil {
					server, err = ln.Accept()
				}
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { client.Close(); server.Close() })
				return client, server
			}
			isHeard := func(client, server net.Conn, patience time.Duration) bool {
				fmt.Fprint(server, "?")
				fmt.Fprint(client, "!")
				_ = server.SetReadDeadline(time.Now().Add(patience))
				n, _ := server.Read(make([]byte, 1))
				return n > 0
			}
			edge, toEdge := connect(d.edge, d.host.Addr(4443))
			stranger, toStranger := connect(d.stranger, d.host.Addr(4443))
			stranger6, toStranger6 := connect(d.stranger, d.host.Addr6(4443))

			d.firewall("apply", "--port", "4443").Output()
			if !isHeard(edge, toEdge, 20*time.Second) {
				t.Error("the edge was cut off")
			}
			if isHeard(stranger, toStranger, 200*time.Millisecond) || isHeard(stranger6, toStranger6, 200*time.Millisecond) {
				t.Error("the stranger is still heard")
			}
		})
	}
}

func TestFirewallSparesAContainerWhoseOwnPortIsTheGuardedOne(t *testing.T) {
	forEachFirewall(t, func(_ *testing.T, d *dockerHost) {
		d.container.Sysctl("ipv4/ip_local_port_range", "40000 40000")
		d.stranger.Listen(":80")
		d.firewall("apply", "--port", "40000").Output()
		d.expectOpen(d.container, d.stranger.Addr(80))
	})
}

func TestFirewallListsEachSourceOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gateway")
	rig.Holdfast(t, "init", "--dir", dir, "--name", "edges.test:443").Output()
	rig.Holdfast(t, "edges", "add", "--dir", dir, "a", "192.0.2.1:443").Output()
	out := rig.Holdfast(t, "firewall", "print", "--dir", dir, "--port=443", "--json", "--allow=2001:db8::1,192.0.2.1", "--allow=10.1.2.3/8").Output()
	const want = `{"port":443,"sources":["10.0.0.0/8","192.0.2.1/32","2001:db8::1/128"]}`
	if got := strings.Join(strings.Fields(out), ""); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFirewallCheckFindsRulesThatStrangersGetRound(t *testing.T) {
	for _, c := range []struct {
		name, backend, damage string
		problem               firewall.Problem
		detail                string
		repair                int // the status of the next apply
	}{
		{"dormant table", "nftables", `nft 'add table inet holdfast_443 { flags dormant; }'`, firewall.Bypassed, "dormant", 0},
		{"hooked at input", "nftables", `nft -s list table inet holdfast_443 |
			sed -e '1i delete table inet holdfast_443' -e 's/hook prerouting/hook input/' | nft -f -`, firewall.Bypassed, "prerouting", 0},
		{"foreign rule", "nftables", `nft insert rule inet holdfast_443 edges accept`, firewall.Stale, "edges: accept", 0},
		{"only in INPUT", "docker-user", `iptables -D DOCKER-USER 1`, firewall.Missing, "iptables DOCKER-USER", 0},
		{"after RETURN", "docker-user", `iptables -I DOCKER-USER -j RETURN`, firewall.Bypassed, "-j RETURN", 0},
		{"no drop", "docker-user", `iptables -D HOLDFAST-443 -j DROP`, firewall.Missing, "-j DROP", 0},
		{"no jump from FORWARD", "docker-user", `iptables -D FORWARD -j DOCKER-USER`, firewall.Bypassed, "FORWARD", 1},
		{"accepted in FORWARD", "docker-user", `iptables -I FORWARD -j ACCEPT`, firewall.Bypassed, "-j ACCEPT", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDockerHost(t, c.backend)
			d.publishIPv4()
			d.firewall("apply").Output()
			d.sh(c.damage)
			d.expectOpen(d.stranger, d.host.Addr(443))
			d.expectFinding(c.problem, c.detail)
			if got := d.firewall("apply").Run(); got.Status != c.repair {
				t.Errorf("apply gave %+v, want status %d", got, c.repair)
			}
			if c.repair == 0 {
				d.expectDropped(d.stranger, d.host.Addr(443))
			}
		})
	}
}

func TestFirewallExplainsWhenDockerUserIsOfNoUse(t *testing.T) {
	d := newDockerHost(t, "docker-user")
	d.publishWithNftables()
	before := d.ruleset()
	if got := d.firewall("apply").Run(); got.Status != 1 || !strings.Contains(got.Stderr, "--backend nftables") || d.ruleset() != before {
		t.Errorf("apply gave %+v and left\n%s", got, d.ruleset())
	}
	d.publishIPv4() // as is left over after Docker changes its back end
	d.expectFinding(firewall.Bypassed, "nftables back end")
}

func TestFirewallRefusesBadFlags(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gateway")
	rig.Holdfast(t, "init", "--dir", dir, "--name", "edges.test:443").Output()
	rig.Holdfast(t, "edges", "add", "--dir", dir, "a", "192.0.2.1:443").Output()
	for flag, want := range map[string]string{
		"--backend=nftables": "name it with --port",
		"--backend=pf":       "--backend",
		"--port=0":           "--port",
		"--port=65536":       "--port",
		"--allow=everyone":   "neither an IP address nor a network",
	} {
		if got := rig.Holdfast(t, "firewall", "print", "--dir", dir, flag).Run(); got.Status != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%s gave %+v, want status 2 and %q", flag, got, want)
		}
	}
}
