package systems

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// A chartBed has the hosts of the guide to Kubernetes, whose commands it runs.
type chartBed struct {
	*kubernetes
	guide    manual.Page
	edgeHost *rig.Host
}

func newChartBed(t *testing.T) *chartBed {
	lan := rig.NewLAN(t)
	node, edgeHost := lan.Host(), lan.Host()
	edgeHost.IP("route add " + podNetwork + " via " + node.V4.String())
	b := &chartBed{startKubernetes(t, node), manual.Read(t, "docs/guides/kubernetes.md"), edgeHost}
	b.serve("0.0.0.0:7000", func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	return b
}

// serve stands for a service in the cluster.
func (b *chartBed) serve(addr string, handle func(net.Conn)) {
	ln := b.node.Listen(addr)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// connectAgent starts an edge before the gateway's Service, and an agent by the guide.
func (b *chartBed) connectAgent(gateway *pod) *pod {
	origin := b.node.V4.String() + ":" + b.sh("kubectl get service gateway -o 'jsonpath={.spec.ports[0].nodePort}'")
	gateway.exec("edges", "add", "fra1", b.edgeHost.Addr(443)).Output()
	rig.Holdfast(b.t, "edge", "--listen", ":443", "--origin", origin, "--pin", gateway.exec("pin").Output()).On(b.edgeHost).Start()
	must(b.t, os.WriteFile(filepath.Join(b.dir, "token"), []byte(gateway.exec("token", "acme-01").Output()+"\n"), 0o600))
	b.sh(strings.ReplaceAll(b.guide.Find(b.t, "helm install agent"), "postgres.default.svc:5432", "10.244.0.1:7000"))
	return b.run("agent-0")
}

func (b *chartBed) wantStream(gateway *pod) {
	b.t.Helper()
	rig.Eventually(b.t, "an echo through the agent", func() bool {
		return gateway.exec("connect", "acme-01", "db").Input("hello").Run().Stdout == "hello"
	})
}

func TestChartsKeepIdentitiesAndTheEdgesAddresses(t *testing.T) {
	b := newChartBed(t)
	b.sh(b.guide.Find(t, "helm install gateway"))
	gateway := b.run("gateway-0")
	agent := b.connectAgent(gateway)
	b.wantStream(gateway)
	gateway.daemon.WaitLog(`agent connected.* measured=` + b.edgeHost.V4.String())

	agent.exec("send", "greetings").Input("before").Output()
	pin, key := gateway.exec("pin").Output(), read(t, filepath.Join(agent.dirs["state"], "agent.key"))
	b.sh(b.guide.Find(t, "kubectl delete secret"))
	if agent = agent.reschedule(); read(t, filepath.Join(agent.dirs["state"], "agent.key")) != key {
		t.Error("the agent has another key")
	}
	b.wantStream(gateway)
	if gateway = gateway.reschedule(); gateway.exec("pin").Output() != pin {
		t.Error("the gateway has another CA")
	}
	b.wantStream(gateway)
	rig.Eventually(t, "the agent's message", func() bool { return strings.Contains(gateway.exec("recv", "greetings").Output(), "before") })
	if got := agent.daemon.Stop(); got.Status != 0 {
		t.Errorf("after SIGTERM: %+v", got)
	}
}

func TestChartRunsSeveralGatewaysFromASecret(t *testing.T) {
	b := newChartBed(t)
	postgres := rig.StartPostgres(t)
	postgres.NewDatabase()
	b.serve("0.0.0.0:5432", func(conn net.Conn) {
		if server, err := net.Dial("unix", postgres.Socket()); err == nil {
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, conn)
			}()
			_, _ = io.Copy(conn, server)
		}
	})
	b.sh("echo 'postgres://holdfast:" + rig.PostgresPassword + "@10.244.0.1/db1?sslmode=disable' >url\n" +
		"PATH=" + filepath.Dir(rig.Binary(t, "holdfast")) + ":$PATH\n" + b.guide.Find(t, "installationSecret"))
	first, second := b.run("gateway-0"), b.run("gateway-1")
	b.connectAgent(first)
	b.wantStream(first)
	b.wantStream(second)
	first.exec("ca", "rotate").Output()
	first = first.reschedule()
	b.wantStream(first)
	b.wantStream(second)
}

func TestChartsRefuseWhatWouldNotWorkOrWouldLeak(t *testing.T) {
	const agent, gateway = "../helm/holdfast-agent --set image=i", "../helm/holdfast-gateway --set image=i --set edges={192.0.2.1}"
	for _, good := range []string{agent + " --set ports.api=8080", gateway + " --set name=a.test:443"} {
		rig.Command(t, "helm", strings.Fields("lint --strict "+good)...).Output()
	}
	for args, want := range map[string]string{
		"../helm/holdfast-agent":                                 "set image",
		agent + " --set tokenSecrte=x":                           "tokenSecrte",
		agent + " --set settings.token=x":                        "put it in a Secret",
		agent + " --set settings.dir=/tmp":                       "the chart's to set",
		agent + " --set settings.proxy=http://u:p@proxy.test":    "put it in a Secret",
		agent + " --set settings.expose.db=db:5432":              "cannot hold a map",
		agent + " --set settings.peer_listen=:1":                 "the chart's to set",
		agent + " --name-template acme.prod":                     "no dot",
		gateway + " --set name=a.test:443,edges={192.0.2.1:443}": "pattern",
		gateway: "either name",
		gateway + " --set name=a.test:443,replicas=2":                  "need PostgreSQL",
		gateway + " --set name=a.test:443,service.type=ClusterIP":      "NodePort",
		"../helm/holdfast-gateway --set image=i --set name=a.test:443": "set edges",
	} {
		if got := rig.Command(t, "helm", strings.Fields("template "+args)...).Run(); got.Status == 0 || !strings.Contains(got.Stderr, want) {
			t.Errorf("helm template %s: status %d, and no %q in:\n%s", args, got.Status, want, got.Stderr)
		}
	}
}

func TestChartsReadValuesAsTheyAreMeant(t *testing.T) {
	const gateway = "template ../helm/holdfast-gateway --set image=i,name=a.test:443,edges={192.0.2.1} --set "
	for values, want := range map[string]string{
		"podAnnotations.scrape=true":                       `"scrape":"true"`,
		"service.annotations.port=443":                     `"port":"443"`,
		"settings.admin_cert=/secrets/crt":                 "scheme: HTTPS}",
		"settings.admin-cert=null":                         "scheme: HTTP}",
		"allowFrom=null,settings=null,podAnnotations=null": `from: [{"podSelector":{}}]`,
	} {
		if got := rig.Command(t, "helm", strings.Fields(gateway+values)...).Output(); !strings.Contains(got, want) {
			t.Errorf("%s gave no %s in:\n%s", values, want, got)
		}
	}
}
