package systems

import (
	"regexp"
	"strings"
	"testing"
)

const amd64 = "linux/amd64"

// TestDebian runs the packages under real systemd, and the images under real Docker.
func TestDebian(t *testing.T) {
	m := boot(t)
	for _, c := range []struct {
		name string
		from *state
		test func(*guest)
	}{
		{"UnitsAllowEveryFeature", installed, unitsAllowEveryFeature},
		{"UnitsConfineProgramsUntilGivenMoreRights", installed, unitsConfinePrograms},
		{"CrashedAndFrozenDaemonsAreRestarted", witnessed, daemonsAreRestarted},
		{"ReloadsAndUpgradesKeepAStream", installed, upgradesKeepAStream},
		{"PortStaysClosedAcrossAFlushAndABoot", installed, portStaysClosed},
		{"RPMsInstallUpgradeAndGo", networked, rpmsInstallUpgradeAndGo},
		{"ImagesHoldTheReleasedBinaries", withImages, imagesHoldTheRelease},
		{"ProcessOneReloads", published, processOneReloads},
		{"PublishedPortIsGuardedByNftables", published, publishedPortIsGuarded("nftables")},
		{"PublishedPortIsGuardedByDockerUser", published, publishedPortIsGuarded("docker-user")},
		{"ComposeCarriesAStream", withImages, composeCarriesAStream},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(m.at(t, c.from)) })
	}
}

// networked has the guide's hosts. They share one systemd and one file system,
// and each unit runs in its host's network namespace.
var networked = &state{"networked", booted, func(g *guest) {
	g.put("/usr/local/sbin", "testdata/debian/lan")
	g.run(`
		printf '%s\n' '127.0.0.1 localhost debian' '198.51.100.3 agents.example.com' >/etc/hosts
		printf '%s\n' [Unit] Before=network.target Wants=network.target [Service] Type=oneshot RemainAfterExit=yes \
			ExecStart=/usr/local/sbin/lan [Install] WantedBy=multi-user.target >/etc/systemd/system/lan.service
		add_to holdfast-edge NetworkNamespacePath=/run/netns/edge
		add_to holdfast-witness NetworkNamespacePath=/run/netns/proxy
		add_to holdfast-agent NetworkNamespacePath=/run/netns/agent
		add_to ssh NetworkNamespacePath=/run/netns/agent
		systemctl enable --now lan nftables
		daemon echo agent socat TCP-LISTEN:7,fork,reuseaddr PIPE`)
}}

// installed is where the production guide ends, with an echo service beside SSH.
var installed = &state{"installed", networked, func(g *guest) {
	g.put("/root", released(g.t, amd64, "holdfast_*.deb"), released(g.t, amd64, "holdfast-agent_*.deb"))
	g.run("systemctl start ssh")
	var output string
	for _, block := range regexp.MustCompile("(?s)```sh\n# On the (\\w+)\n(.*?)```").FindAllStringSubmatch(read(g.t, checkout+"/docs/guides/production.md"), -1) {
		host, script := block[1], "bash -e /dev/fd/4 4<<'BLOCK'\n"+block[2]+"BLOCK"
		if host != "gateway" {
			script = "on " + host + " " + script
		}
		output = g.run(script)
	}
	for _, want := range []string{`"body":"hello\n"`, "acme-01", "SSH-2.0-OpenSSH"} {
		if !strings.Contains(output, want) {
			g.t.Fatalf("the guide's last commands did not print %s:\n%s", want, output)
		}
	}
	g.run(`
		sed -i 's/^expose = \[/&"echo=127.0.0.1:7", /' /etc/holdfast/agent.toml
		systemctl reload holdfast-agent`)
}}
