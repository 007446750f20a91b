package e2e

import (
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// The first release opened the gateway to every address when its last edge was removed.
func TestAnUpgradeClosesAGatewayThatHasHadEdgesAndNoOther(t *testing.T) {
	t.Parallel()
	old, server := rig.BuildRelease(t, rig.FirstRelease), rig.StartPostgres(t)
	for name, c := range map[string]struct {
		database []string
		hadEdge  bool
	}{
		"sqlite":        {nil, true},
		"postgres":      {[]string{"--db", server.NewDatabase()}, true},
		"never an edge": {nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			lan, dir := rig.NewLAN(t), filepath.Join(t.TempDir(), "gateway")
			home, customer := lan.Host(), lan.Host()
			released := func(args ...string) string { return rig.Command(t, old, append(args, "--dir", dir)...).Output() }
			released(append([]string{"init", "--name", home.Addr(443)}, c.database...)...)
			if c.hadEdge {
				released("edges", "add", "gone", "192.0.2.1:443")
				released("edges", "remove", "gone")
			}
			token := rig.File(t, "token", released("token", "acme"))

			gateway := rig.Holdfast(t, "gateway", "--dir", dir, "--listen", ":443").On(home).Start()
			agent := rig.Holdfast(t, "agent", "--dir", t.TempDir(), "--token-file", token).On(customer).Start()
			if c.hadEdge {
				gateway.WaitLog("came from no registered edge")
			} else {
				agent.WaitLog("msg=connected")
			}
		})
	}
}
