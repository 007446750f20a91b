package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A mixedSite is an installation that a release set up, and whose daemons
// are upgraded one at a time.
type mixedSite struct {
	tunnel
	agentDir string
}

func (m *mixedSite) run(binary string, args ...string) *rig.Cmd {
	return rig.Command(m.t, binary, args...).On(m.Host)
}

func (m *mixedSite) startGateway(binary string) {
	m.gateway = m.run(binary, "gateway", "--dir", m.Dir, "--listen", rig.SiteOrigin, "--expose", "up="+gatewayBackend).Start()
	m.gateway.WaitLog("gateway listening")
}

func (m *mixedSite) startAgent(binary string, flags ...string) *rig.Daemon {
	a := m.run(binary, append([]string{"agent", "--dir", m.agentDir, "--forward", upEntrance + "=up"}, flags...)...).Start()
	a.WaitLog("msg=connected")
	return a
}

// receive waits for a message at the daemon that owns dir.
func (m *mixedSite) receive(binary, dir, body string) {
	m.t.Helper()
	var got string
	rig.Eventually(m.t, "the message "+body, func() bool {
		got += m.run(binary, "recv", "--dir", dir, "jobs").Output()
		return strings.Contains(got, `"`+body+`"`)
	})
}

// exercise passes a stream across the death of each edge, and a message each way.
func (m *mixedSite) exercise(gateway, agent, body string) {
	m.t.Helper()
	client, server := m.pair(upEntrance, gatewayBackend)
	for addr, edge := range m.Edges {
		edge.Kill()
		passBytes(m.t, client, server, "without "+addr)
		edge.Restart().WaitPort(addr)
	}
	m.run(gateway, "send", "--dir", m.Dir, "--to", "acme", "jobs").Input(body).Output()
	m.run(agent, "send", "--dir", m.agentDir, "jobs").Input(body).Output()
	m.receive(agent, m.agentDir, body)
	m.receive(gateway, m.Dir, body)
}

func TestReleasesWorkWithThisBuild(t *testing.T) {
	t.Parallel()
	for _, commit := range slices.Compact([]string{rig.FirstRelease, rig.LastRelease}) {
		t.Run(commit[:7], func(t *testing.T) { upgradeFrom(t, commit) })
	}
}

func upgradeFrom(t *testing.T, commit string) {
	old, current := rig.BuildRelease(t, commit), rig.Binary(t, "holdfast")
	m := &mixedSite{tunnel{Site: rig.NewSite(t, 2), t: t}, filepath.Join(t.TempDir(), "agent")}
	m.Dir = filepath.Join(t.TempDir(), "gateway")
	m.run(old, "init", "--dir", m.Dir, "--name", rig.SiteName, "--origin", rig.SiteOrigin).Output()
	for i, addr := range m.EdgeAddrs {
		command := m.run(old, "edges", "add", "--dir", m.Dir, []string{"east", "west"}[i], addr).Output()
		m.Edges[addr] = m.run(old, strings.Fields(command)[1:]...).Start().WaitPort(addr)
	}
	m.startGateway(old)
	token := rig.File(t, "token", m.run(old, "token", "--dir", m.Dir, "acme", "--tenant", "big").Output())
	agent := m.startAgent(old, "--token-file", token)
	m.run(old, "send", "--dir", m.Dir, "--to", "acme", "jobs").Input("stored by the old agent").Output()
	backup := filepath.Join(t.TempDir(), "backup")
	m.run(old, "backup", "--dir", m.Dir, backup).Output()

	t.Log("a new gateway on the old state, with the old agent and edges")
	m.gateway.Stop()
	m.startGateway(current)
	agent.Restart().WaitLog("msg=connected")
	m.receive(old, m.agentDir, "stored by the old agent")
	m.exercise(current, old, "first")
	m.gateway.WaitLog(`msg="stream opened" agent=acme tenant=big service=up direction=to_gateway stream=`)
	wantFailure(t, m.run(current, "connect", "--dir", m.Dir, "acme", "ssh"), 1, "not exposed") // so it has read an OPEN with an opener
	rig.Eventually(t, "the old edges' reports to count", func() bool {
		return strings.Count(m.run(current, "edges", "list", "--dir", m.Dir).Output(), " healthy ") == 2
	})

	t.Log("an old agent keeps its link against a copy")
	copied := t.TempDir()
	rig.Command(t, "cp", filepath.Join(m.agentDir, "agent.json"), filepath.Join(m.agentDir, "agent.key"), copied).Output()
	second := m.run(old, "agent", "--dir", copied).Start()
	second.WaitLog("reason=copied")
	second.Stop()

	t.Log("a new agent on the old state, with the old gateway restored by itself")
	agent.Stop()
	m.gateway.Stop()
	m.Dir = filepath.Join(t.TempDir(), "gateway")
	m.run(old, "restore", "--dir", m.Dir, backup).Output()
	m.startGateway(old)
	agent = m.startAgent(current)
	m.run(current, "pause", "--dir", m.agentDir).Output()
	wantFailure(t, m.run(old, "connect", "--dir", m.Dir, "acme", "ssh"), 1, "paused: all access is switched off")
	agent.WaitLog(`msg="stream refused" service=ssh direction=to_agent reason=paused`)
	m.run(current, "resume", "--dir", m.agentDir).Output()
	m.exercise(old, current, "second")

	t.Log("the old backup restored by this build")
	m.gateway.Stop()
	m.Dir = filepath.Join(t.TempDir(), "gateway")
	m.run(current, "restore", "--dir", m.Dir, backup).Output()
	m.startGateway(current)
	agent.Restart().WaitLog("msg=connected")
	m.exercise(current, current, "third")
}
