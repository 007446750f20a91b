package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/rig/apitest"
	"github.com/holdfast/holdfast/internal/test/rig/browser"
)

// confirm presses a control, and then the main button of its question.
func confirm(tab *browser.Tab, control string, says ...string) {
	tab.Click(control)
	tab.See("dialog", says...)
	tab.Click("dialog button")
}

func TestAnOperatorSeesAnAgentFromItsInvitationToItsRemoval(t *testing.T) {
	t.Parallel()
	s := rig.NewSite(t, 1)
	gateway := s.StartGateway("--admin", meshAdmin)
	s.StartEdges()
	url := "http://" + forwardTo(t, s.Host, meshAdmin)
	tab := browser.Open(t)
	tab.Go(url + "/agents#token=" + s.Holdfast("admin-token", "--dir", s.Dir).Output())

	tab.Click("#invite")
	tab.Fill("dialog [name=agent]", "till")
	tab.Fill("dialog [name=tenant]", "acme")
	tab.Fill("dialog [name=labels]", "region")
	tab.Click("dialog button")
	tab.See("dialog [role=alert]", "not like region=eu")
	tab.Fill("dialog [name=labels]", "region=eu, tier=gold")
	tab.Click("dialog button")
	tab.See("#arrival", "Waiting for till")
	tab.Shoot("invited")
	agent := s.StartAgentWith(rig.File(t, "token", tab.Eval("document.getElementById('new-token').innerText")), "--expose", "ssh=127.0.0.1:22")
	tab.See("#arrival", "till has arrived")
	tab.Click("#arrival a")
	tab.See("main", "Online", "through edge1", "tier=gold", "Agent enrolled")
	tab.See("#services", "ssh")

	tab.Click("#label")
	tab.Fill("dialog [name=labels]", "region=us")
	tab.Click("dialog button")
	tab.See("#facts", "region=us")
	tab.Wait("!document.getElementById('facts').innerText.includes('tier')")
	confirm(tab, "#renew", "its streams go on")
	tab.See("#facts", "key renewed")

	// A crash is shown at once, and is still there after the gateway's restart.
	s.Holdfast("send", "--dir", agent.Dir, "report", "--lines").Input("one\ntwo\n").Output()
	tab.See("#backlog", "report", "Waiting for a handler")
	agent.Kill()
	tab.See("#presence", "Last heard", "through edge1", "without a goodbye")
	tab.See("#diagnosis", "Problem", "Whose", "holdfast doctor")
	s.Holdfast("send", "--dir", s.Dir, "--to", "till", "job").Input("run").Output()
	gateway.Stop()
	s.StartGateway("--admin", meshAdmin)
	tab.Go(url + "/tenants")
	tab.Click(`[id="tenant:acme"] [data-head=Queued] a`)
	tab.See("#agents", "till", "heard", "1 queued")
	tab.Go(url + "/agents?edge=edge1&offline_within=1h")
	tab.Click("#agents tbody th a")
	tab.See("#presence", "Last heard", "through edge1", "without a goodbye")

	confirm(tab, "#revoke", "unhandled messages (2) become dead letters")
	tab.See("#letters", "report")
	tab.Shoot("letters")
	confirm(tab, "#letters [id^=drop]", "never be handled")
	tab.See("#notice", "is dropped")
	tab.Wait("document.querySelectorAll('#letters tbody tr').length == 1")
	confirm(tab, "#letters [id^=retry]", "end of its queue")
	tab.See("#notice", "back in its queue")
	confirm(tab, "#remove", "1 queued for it")
	tab.See("main", "No agent is enrolled")
	tab.Go(url + "/history/changes?subject=till")
	tab.See("#changes", "Agent removed", "Agent revoked", "Agent labelled", "API key admin-token")

	// An edge goes the same way.
	tab.Go(url)
	tab.Click("#add-edge")
	tab.Fill("dialog [name=name]", "spare")
	tab.Fill("dialog [name=addresses]", strings.Replace(s.EdgeAddrs[0], "127.0.1.1", "127.0.1.9", 1))
	tab.Click("dialog button")
	tab.See("dialog", "spare is registered")
	command := strings.Fields(tab.Eval("document.querySelector('dialog .copy').innerText"))
	tab.Go(url + "/edges/spare")
	tab.Click("#probe")
	tab.See("dialog", "fails", "refused")
	s.Holdfast(command[1:]...).Start().WaitLog("edge listening")
	tab.Click("dialog [data-close]")
	tab.Click("#probe")
	tab.See("dialog", "works")
	tab.Click("dialog [data-close]")
	confirm(tab, "#remove", "No agent is connected through it")
	tab.See("#notice", "spare is removed")
	tab.See("#heading", "of 1 in rotation")
}

func TestAReleasedAgentIsTooOldToListItsServices(t *testing.T) {
	t.Parallel()
	release, s := rig.BuildRelease(t, rig.FirstRelease), rig.NewSite(t, 1)
	gateway := s.StartGateway("--admin", meshAdmin)
	s.StartEdges()
	rig.Command(t, release, "agent", "--dir", filepath.Join(t.TempDir(), "agent"), "--token-file", s.TokenFile("till")).On(s.Host).Start()
	gateway.WaitLog("agent connected")
	api := apitest.New(t, "http://"+forwardTo(t, s.Host, meshAdmin), s.Holdfast("admin-token", "--dir", s.Dir).Output())
	if got := api.Call(http.MethodGet, "agents/till/services", "", http.StatusServiceUnavailable); !strings.Contains(got, "too old") {
		t.Errorf("the reply is %s", got)
	}
	if got := api.Get("agents/till"); !strings.Contains(got, `"online":true`) {
		t.Errorf("after the question, the agent is %s", got)
	}
}

// tlsProxy returns the configuration file of an HAProxy that ends TLS, and sends each request to the next server.
func tlsProxy(t *testing.T, listen string, servers ...string) string {
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	both := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	var config strings.Builder
	fmt.Fprintf(&config, "global\n maxconn 100\nlisten dashboard\n mode http\n bind %s ssl crt %s\n balance roundrobin\n option http-server-close\n"+
		" option redispatch 1\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n", listen, rig.File(t, "proxy.pem", both))
	for i, addr := range servers {
		fmt.Fprintf(&config, " server g%d %s\n", i, addr)
	}
	return rig.File(t, "haproxy.cfg", config.String())
}

func TestOneSessionWorksAtEveryGatewayBehindATLSProxy(t *testing.T) {
	t.Parallel()
	const front = "127.0.0.1:8443"
	s, postgres := rig.NewSite(t, 0), rig.StartPostgres(t)
	s.Dir = filepath.Join(t.TempDir(), "first")
	s.Holdfast("init", "--dir", s.Dir, "--name", "127.0.9.1:7443", "--db-file", rig.File(t, "url", postgres.NewDatabase())).Output()
	var gateways []*rig.Daemon
	for i, dir := range []string{s.Dir, copyKeys(t, s.Dir)} {
		host := fmt.Sprint("127.0.9.", i+1)
		gateways = append(gateways, s.Holdfast("gateway", "--dir", dir, "--listen", host+":7443", "--peer-listen", host+":7444", "--admin", host+":9090").Start())
		gateways[i].WaitLog("gateway listening")
	}
	rig.Command(t, "haproxy", "-db", "-f", tlsProxy(t, front, "127.0.9.1:9090", "127.0.9.2:9090")).On(s.Host).Start().WaitPort(front)
	s.StartAgentWith(s.TokenFile("till", "--tenant", "acme"), "--expose", "ssh=127.0.0.1:22")
	s.TokenFile("kiosk", "--tenant", "globex")
	s.Holdfast("send", "--dir", s.Dir, "--to", "till", "job").Input("run").Output()
	key := func(name string, flags ...string) string {
		return s.Holdfast(append([]string{"api-keys", "create", name, "--dir", s.Dir}, flags...)...).Output()
	}
	url, tab := "https://"+forwardTo(t, s.Host, front), browser.Open(t)

	tab.Go(url + "/#token=" + key("customer", "--role", "backend", "--tenant", "acme"))
	tab.See("#agents", "till", "Online")
	tab.Go(url + "/tenants")
	tab.See("#tenants", "acme")
	if got := tab.Eval("document.body.innerText"); regexp.MustCompile("globex|Edges|Gateways").MatchString(got) {
		t.Errorf("a tenant's key is shown:\n%s", got)
	}
	s.Holdfast("api-keys", "revoke", "customer", "--dir", s.Dir).Output()
	tab.See("#token")

	tab.Fill("#token", key("oncall", "--role", "admin"))
	tab.Click(".primary")
	tab.See("#tenants", "acme", "globex")
	// The second gateway has only the first one's word for the agent.
	direct := "http://" + forwardTo(t, s.Host, "127.0.9.2:9090")
	tab.Go(direct + "/agents?state=online#token=" + key("viewer", "--role", "viewer"))
	tab.Click("#agents tbody th a")
	tab.See("#facts", "127.0.9.1:7444", "ssh")

	tab.Go(url + "/agents/till")
	tab.Click("#label")
	tab.Fill("dialog [name=labels]", "region=eu")
	tab.Click("dialog button")
	tab.See("#notice", "till is changed")
	tab.Go(url + "/gateways")
	tab.See("main", "127.0.9.1:7444", "127.0.9.2:7444", "PostgreSQL answers")

	gateways[0].Kill()
	tab.Go(url + "/history/changes")
	tab.See("#changes", "Agent labelled", "API key oncall")

	// The session is remembered while the database is away.
	postgres.Signal(os.Interrupt) // its fast shutdown, which waits for no client
	postgres.Wait()
	tab.Go(url + "/gateways")
	tab.See("main", "PostgreSQL fails")
	tab.Wait("document.title.includes('The database fails')")
}
