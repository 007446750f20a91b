package deploy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestAlertRulesFire(t *testing.T) {
	t.Parallel()
	rig.Command(t, "promtool", "check", "rules", "alerts.yml").Output()
	rig.Command(t, "promtool", "test", "rules", "testdata/alerts_test.yml").Output()
}

func TestAlertsAndChartsUseMetricsThatAreExported(t *testing.T) {
	t.Parallel()
	j := startJob(t, unpacked(t, "holdfast"), unpacked(t, "holdfast-agent"))
	agent := get(t, j.agentAdmin+"/metrics")
	rig.Command(t, "promtool", "check", "metrics").Input(agent).Output()
	if !strings.Contains(agent, "\nholdfast_agent_connected 1\n") {
		t.Errorf("the agent is ready, and says:\n%s", agent)
	}
	prometheus := startPrometheus(t, j.agentAdmin, j.gatewayAdmin, j.edgeAdmin, startSharedGateway(t, j.holdfast))
	// Some counters appear only once a connection has ended, or been refused.
	j.run("agents", "revoke", "acme-01").Output()
	j.agent.WaitLog("stopped dialling")
	j.agent.Restart().WaitLog("stopped dialling")
	j.agent.Kill()
	j.startAgent(unpacked(t, "holdfast-agent"), "acme-02")

	for _, name := range regexp.MustCompile(`holdfast_\w+`).FindAllString(read(t, "alerts.yml")+read(t, "grafana.json"), -1) {
		prometheus.await(name)
	}
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal([]byte(read(t, "grafana.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			labels := prometheus.await(strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
			for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				if labels[label[1]] == "" {
					t.Errorf("%s has no label %s for its legend", target.Expr, label[1])
				}
			}
		}
	}
}

// startSharedGateway returns the admin address of a gateway on PostgreSQL, which has more metrics.
func startSharedGateway(t *testing.T, holdfast string) string {
	j := &job{tb: t, holdfast: holdfast, dir: filepath.Join(t.TempDir(), "gw"), gatewayAdmin: rig.FreeAddr(t)}
	j.run("init", "--name", rig.FreeAddr(t), "--db-file", rig.File(t, "url", rig.StartPostgres(t).NewDatabase())).Output()
	j.run("gateway", "--listen", rig.FreeAddr(t), "--peer-listen", rig.FreeAddr(t), "--admin", j.gatewayAdmin).Start().WaitLog("gateway listening")
	return j.gatewayAdmin
}

type prometheus struct {
	t    *testing.T
	addr string
}

func startPrometheus(t *testing.T, targets ...string) prometheus {
	p := prometheus{t, rig.FreeAddr(t)}
	config := fmt.Sprintf("scrape_configs: [{job_name: holdfast, scrape_interval: 1s, static_configs: [{targets: ['%s']}]}]", strings.Join(targets, "', '"))
	rig.Command(t, "prometheus", "--config.file", rig.File(t, "prometheus.yml", config), "--storage.tsdb.path", t.TempDir(),
		"--web.listen-address", p.addr).Start().WaitLog("ready to receive")
	return p
}

// await waits for a query to give a series, and returns its labels.
func (p prometheus) await(query string) map[string]string {
	p.t.Helper()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	rig.Eventually(p.t, "a result of "+query, func() bool {
		must(p.t, json.Unmarshal([]byte(get(p.t, p.addr+"/api/v1/query?query="+url.QueryEscape(query))), &answer))
		if answer.Error != "" {
			p.t.Fatalf("%s: %s", query, answer.Error)
		}
		return len(answer.Data.Result) > 0
	})
	return answer.Data.Result[0].Metric
}
