package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestVerdictsHoldWithTheFirstReleasesAgent(t *testing.T) {
	t.Parallel()
	release, m := rig.BuildRelease(t, rig.FirstRelease), startMesh(t, "a b c", meshPace)
	host := m.lan.Host()
	resolver, _, _ := net.SplitHostPort(m.knot.Addr)
	host.SetResolvConf("nameserver " + resolver + "\n")
	token := rig.File(t, "token", m.holdfast("token", "till").Output())
	agent := rig.Command(t, release, "agent", "--dir", filepath.Join(t.TempDir(), "agent"), "--token-file", token).On(host).Start()
	agent.WaitLog("measured the edges")

	t.Log("a gateway's restart is no edge's fault")
	m.gateway.Stop()
	agent.WaitLog("cannot connect")
	m.gateway.Restart().WaitLog("agent connected")
	rig.Eventually(t, "the agent's report", func() (reported bool) {
		for _, e := range m.snapshot().Edges {
			if reported = reported || len(e.Reach) > 0; len(e.Reach) > 0 && e.Reach[0].Failing > 0 {
				t.Fatalf("edge %s: %+v", e.Name, e.Reach)
			}
		}
		return reported
	})
	if card := m.holdfast("agents", "show", "till").Output(); !strings.Contains(card, "its gateway was stopped") {
		t.Errorf("the agent's card is:\n%s", card)
	}

	t.Log("a drained edge is published before dead ones")
	m.await("healthy healthy healthy", "a b c")
	m.holdfast("edges", "drain", "a", "--over", "0s").Output()
	m.edges["b"].Kill()
	m.edges["c"].Kill()
	m.await("draining unreachable unreachable", "a")
	m.listed("b", "unreachable", false, "its host refuses connections")
	m.until("[{till  no other edge of its route works}]", func() string { return fmt.Sprint(m.snapshot().Edges[0].Remaining) })
	m.holdfast("edges", "drain", "b").Output()
	m.listed("b", "draining", false, "it is also unreachable")
}
