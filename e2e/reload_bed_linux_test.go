package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// An installed daemon is run through a symbolic link, with its settings in a file.
type installed struct {
	*rig.Daemon
	t                   testing.TB
	dir, binary, config string
	version             string // that the latest reload has named
}

func install(t testing.TB, site *rig.Site, command, dir, settings string, env ...string) *installed {
	t.Helper()
	home := t.TempDir()
	d := &installed{t: t, dir: dir, binary: filepath.Join(home, "holdfast"), config: filepath.Join(home, "settings.toml")}
	d.upgrade(rig.Binary(t, "holdfast"))
	d.configure(settings)
	run := rig.Command(t, d.binary, command, "--config", d.config).On(site.Host)
	run.Env = env
	d.Daemon = run.Start()
	return d
}

func (d *installed) upgrade(build string) {
	d.t.Helper()
	os.Remove(d.binary)
	if err := os.Symlink(build, d.binary); err != nil {
		d.t.Fatal(err)
	}
}

func (d *installed) configure(settings string) {
	d.t.Helper()
	if !strings.Contains(settings, "dir =") {
		settings = fmt.Sprintf("dir = %q\n%s", d.dir, settings)
	}
	if err := os.WriteFile(d.config, []byte(settings), 0o600); err != nil {
		d.t.Fatal(err)
	}
}

func (d *installed) reloadCommand() *rig.Cmd {
	return rig.Holdfast(d.t, "reload", "--dir", d.dir, "--json")
}

// reload returns how many streams were kept.
func (d *installed) reload() int {
	d.t.Helper()
	return d.outcome(d.reloadCommand().Run())
}

func (d *installed) outcome(r rig.Result) int {
	d.t.Helper()
	var done control.Reloaded
	if r.Status != 0 || json.Unmarshal([]byte(r.Stdout), &done) != nil || done.Version == "" {
		d.t.Fatalf("reload ended with %+v", r)
	}
	d.version = done.Version
	return done.Streams
}

func (d *installed) wantVersion(version string) {
	d.t.Helper()
	if d.version != version {
		d.t.Fatalf("version %s has taken over in %s, want %s", d.version, d.dir, version)
	}
}

func (d *installed) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", d.Pid(), name) }

func (d *installed) descriptors() int {
	open, _ := os.ReadDir(d.proc("fd"))
	return len(open)
}

// The settings of a tunnel's daemons.
const (
	gatewayBase     = "listen = '" + rig.SiteOrigin + "'\n"
	gatewaySettings = gatewayBase + "expose = ['up=" + gatewayBackend + "']\n"
	agentSettings   = "expose = ['down=" + agentBackend + "']\nforward = ['" + upEntrance + "=up']\n"
)

// A reloadBed is a tunnel whose daemons are installed.
type reloadBed struct {
	*tunnel
	gateway, agent *installed
}

func startReloadBed(t testing.TB, gatewaySettings, agentSettings string) *reloadBed {
	t.Helper()
	b := &reloadBed{tunnel: &tunnel{Site: rig.NewSite(t, 2), t: t}}
	b.gateway = install(t, b.Site, "gateway", b.Dir, gatewaySettings)
	b.gateway.WaitLog("gateway listening")
	b.StartEdges()
	// The daemon takes this out of its environment, and must put it back for its successor.
	token := "HOLDFAST_TOKEN=" + b.Holdfast("token", "--dir", b.Dir, "acme").Output()
	b.agent = install(t, b.Site, "agent", filepath.Join(t.TempDir(), "agent"), agentSettings, token)
	b.agent.WaitLog("connected")
	b.Holdfast("connect", "--dir", b.Dir, "acme", "down", "--listen", downEntrance).Start().WaitLog("listening")
	return b
}

func (b *reloadBed) reloadBoth() {
	b.t.Helper()
	first, second := b.gateway.reloadCommand().Start(), b.agent.reloadCommand().Start()
	b.gateway.outcome(first.Wait())
	b.agent.outcome(second.Wait())
}
