package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// The addresses of a sharedSite, which has a loopback interface to itself.
const (
	sharedDoor  = "127.0.1.1:4443"
	sharedAdmin = "127.0.0.1:9090"
)

// A sharedSite serves several tenants. On PostgreSQL it has two gateways: agents
// connect to the first, and commands go to the second.
type sharedSite struct {
	registry
	gateways []*rig.Daemon
	dirs     []string
	// stored returns all that is in the database's files, or in a dump of it.
	stored func() []byte
}

func newSharedSite(t *testing.T) *sharedSite {
	s := &sharedSite{registry: registry{rig.NewSite(t, 0), t}}
	s.SetHosts("127.0.1.1 edges.test\n")
	s.stored = func() (all []byte) {
		files, _ := filepath.Glob(filepath.Join(s.Dir, "gateway.db*"))
		for _, file := range files {
			all = append(all, s.read(file)...)
		}
		return all
	}
	return s
}

func (s *sharedSite) startGateway(dir string, flags ...string) {
	g := s.Holdfast(append([]string{"gateway", "--dir", dir, "--shutdown-timeout", "1s"}, flags...)...).Start()
	g.WaitLog("gateway listening")
	s.gateways, s.dirs, s.Dir = append(s.gateways, g), append(s.dirs, dir), dir
}

func (s *sharedSite) onSQLite() {
	s.startGateway(s.Dir, "--listen", sharedDoor, "--admin", sharedAdmin)
}

func (s *sharedSite) onPostgreSQL() {
	postgres, dir := rig.StartPostgres(s.t), filepath.Join(s.t.TempDir(), "first")
	url := postgres.NewDatabase()
	s.stored = func() []byte { return []byte(postgres.Dump(url)) }
	s.Holdfast("init", "--dir", dir, "--name", rig.SiteName, "--db-file", rig.File(s.t, "url", url)).Output()
	s.startGateway(dir, "--listen", sharedDoor, "--peer-listen", "127.0.9.1:7444")
	s.startGateway(copyKeys(s.t, dir), "--listen", "127.0.1.2:4443", "--peer-listen", "127.0.9.2:7444", "--admin", sharedAdmin)
}

func (s *sharedSite) read(path string) []byte {
	s.t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	return data
}

// says runs a command, which must exit with status and print each of the texts.
func (s *sharedSite) says(status int, command string, texts ...string) {
	s.t.Helper()
	r := s.run(strings.Fields(command)...).Run()
	if r.Status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.Stdout+r.Stderr, text) }) {
		s.t.Errorf("%s: got %+v, want status %d and %q", command, r, status, texts)
	}
}

func (s *sharedSite) token(flags string) string {
	s.t.Helper()
	return rig.File(s.t, "token", s.run(strings.Fields("token "+flags)...).Output())
}

// greeter returns the flag of a service "who", which answers with text.
func (s *sharedSite) greeter(text string) string {
	addr := rig.FreeAddr(s.t)
	ln := s.Listen(addr)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			_, _ = io.WriteString(conn, text)
			conn.Close()
		}
	}()
	return "--expose=who=" + addr
}

// echoer returns the flag of a service "echo".
func (s *sharedSite) echoer() string {
	addr := rig.FreeAddr(s.t)
	ln := s.Listen(addr)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	return "--expose=echo=" + addr
}

// tunnel returns all that a proxy answers to a CONNECT.
func (s *sharedSite) tunnel(proxy, key, host string) string {
	s.t.Helper()
	conn, err := s.DialContext(s.t.Context(), "tcp", proxy)
	if err != nil {
		s.t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintf(conn, "CONNECT %s:1 HTTP/1.1\r\nHost: %[1]s:1\r\nConnection: close\r\nProxy-Authorization: Bearer %s\r\n\r\n", host, key)
	answer, _ := io.ReadAll(conn) // what came is judged
	return string(answer)
}

func (s *sharedSite) join(token, name, greeting string) *rig.Agent {
	s.t.Helper()
	return s.StartAgentWith(token, "--name", name, s.greeter(greeting))
}

// refused starts a new host with the token, which must give up with that error.
func (s *sharedSite) refused(token, name, text string) {
	s.t.Helper()
	r := s.Holdfast("agent", "--dir", filepath.Join(s.t.TempDir(), "agent"), "--token-file", token, "--name", name).Run()
	if r.Status == 0 || !strings.Contains(r.Stderr, text) {
		s.t.Errorf("%s enrolled with %+v, want %q", name, r, text)
	}
}

func (s *sharedSite) lists(selection string, want ...string) {
	s.t.Helper()
	var got []string
	for _, a := range listOf[holdfast.AgentStatus](s.registry, strings.Fields("agents list "+selection)...) {
		got = append(got, a.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Errorf("agents list %s: %q, want %q", selection, got, want)
	}
}

func (s *sharedSite) tenant(name string) (t admin.Tenant) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.run("tenants", "show", name, "--json").Output()), &t); err != nil {
		s.t.Fatal(err)
	}
	return t
}

func (s *sharedSite) request(method, path string) (status int) {
	s.t.Helper()
	req, _ := http.NewRequestWithContext(s.t.Context(), method, "http://"+sharedAdmin+admin.Prefix+path, nil)
	req.Header.Set("Authorization", "Bearer "+s.run("admin-token").Output())
	resp, err := (&http.Transport{DialContext: s.DialContext, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

// holds reports whether the database, and whether a new backup, has a body.
func (s *sharedSite) holds(body string) (stored, backedUp bool) {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "backup")
	s.run("backup", path).Output()
	zipped, err := gzip.NewReader(bytes.NewReader(s.read(path)))
	if err != nil {
		s.t.Fatal(err)
	}
	backup, err := io.ReadAll(zipped)
	if err != nil {
		s.t.Fatal(err)
	}
	all := s.stored()
	return bytes.Contains(all, []byte(body)) || bytes.Contains(all, hex.AppendEncode(nil, []byte(body))), bytes.Contains(backup, []byte(body))
}

func TestTenantsNeverMeet(t *testing.T) {
	t.Parallel()
	for database, start := range map[string]func(*sharedSite){"SQLite": (*sharedSite).onSQLite, "PostgreSQL": (*sharedSite).onPostgreSQL} {
		for name, story := range map[string]func(*sharedSite){"names": tellNames, "revoking": tellRevoking, "erasing": tellErasing} {
			t.Run(database+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newSharedSite(t)
				start(s)
				story(s)
			})
		}
	}
}

func tellNames(s *sharedSite) {
	acme, globex := s.token("--uses 9 --tenant acme --label region=eu"), s.token("--uses 9 --tenant globex")
	ubuntu := s.join(acme, "Ubuntu", "acme's")
	s.join(globex, "Ubuntu", "globex's")
	s.join(globex, "till.acme", "globex's till")
	s.refused(acme, "UBUNTU", "is enrolled")
	long := strings.Repeat("N", 127)
	s.StartAgent(long, s.greeter("the long one"))
	s.says(2, "token N"+long, "127")
	s.lists("", long, "Ubuntu.acme", "Ubuntu.globex", "till-acme.globex")

	s.t.Log("a name is found in any letter case")
	s.says(0, "connect ubuntu.acme who", "acme's")
	s.says(0, "connect UBUNTU.GLOBEX who", "globex's")
	s.says(0, "connect "+strings.ToLower(long)+" who", "the long one")
	s.says(0, "agents show ubuntu.ACME", "Ubuntu.acme", "online", "region=eu")
	s.says(0, "audit ubuntu.acme", "agent.enrolled")
	s.run("send", "--to", "ubuntu.acme", "config").Input("in any case").Output()
	rig.Eventually(s.t, "the message", func() bool {
		return strings.Contains(s.Holdfast("recv", "--dir", ubuntu.Dir, "config").Output(), "in any case")
	})
	if status := s.request("GET", "/agents/UBUNTU.acme"); status != http.StatusOK {
		s.t.Errorf("the API answered %d", status)
	}

	s.t.Log("a tenant never changes")
	s.says(1, "token ubuntu.acme --tenant globex", "agents remove")
	s.says(1, "agents set ubuntu.acme --tenant globex", "agents remove")
	s.says(2, "token --uses 1 --tenant ACME", "letter case")
	s.says(0, "agents set "+long+" --tenant acme --label region=eu --label tier=gold")
	s.says(0, "connect "+long+" who", "the long one")
	s.lists("--tenant acme", long, "Ubuntu.acme")
	s.lists("--label region=eu --label tier=gold", long)
	s.lists("--tenant globex --label region=eu")
	s.says(0, "agents set "+long+" --unlabel region")
	s.lists("--label region=eu", "Ubuntu.acme")
	s.says(2, "agents list --label region", "KEY=VALUE")
	if t := s.tenant("acme"); t.Agents != 2 || t.Tokens != 1 || t.Limits == nil || t.Limits.Streams != 16384 {
		s.t.Errorf("acme is %+v", t)
	}
	s.says(0, "tenants list", "acme", "globex")
	s.says(1, "tenants show initech", "tenants list")
}

func tellRevoking(s *sharedSite) {
	fleet, spare := s.token("--uses 9 --tenant acme"), s.token("--uses 9 --tenant acme")
	first, second := s.join(fleet, "first", ""), s.join(fleet, "second", "")
	s.join(s.token("--uses 1 --tenant globex"), "first", "globex's")
	s.Holdfast("send", "--dir", first.Dir, "orders").Input("unhandled").Output()
	rig.Eventually(s.t, "the message to arrive", func() bool { return s.tenant("acme").Backlog.Waiting == 1 })

	s.says(0, "agents revoke FIRST.acme", "can still be used", "tokens revoke")
	s.awaitReason(first, "revoked")
	if t := s.tenant("acme"); t.Revoked != 1 || t.Backlog.Waiting != 0 || t.Backlog.Dead != 1 {
		s.t.Errorf("acme is %+v", t)
	}
	for _, token := range []string{fleet, spare} {
		first.Stop()
		first = s.startAgentIn(first, first.Dir, "--token-file", token)
		s.awaitReason(first, "revoked")
	}
	s.refused(fleet, "first", "revoked")

	s.says(0, "tenants revoke acme", "1 agent and 2 tokens")
	s.awaitReason(second, "revoked")
	s.refused(spare, "third", "revoked")
	s.says(0, "agents revoke second.acme", "revoked already", "can no longer be used")
	s.lists("--tenant acme", "first.acme", "second.acme")
	s.says(0, "connect first.globex who", "globex's")
}

func tellErasing(s *sharedSite) {
	const up, down, kept = "acme's takings", "acme's settings", "globex's settings"
	till := s.join(s.token("till-19 --tenant acme"), "", "acme's")
	fleet := s.token("--uses 9 --tenant acme")
	other := s.join(fleet, "other", "")
	s.join(s.token("--uses 1 --tenant globex"), "other", "").Stop()
	s.Holdfast("send", "--dir", other.Dir, "orders").Input(up).Output()
	till.Stop()
	s.run("send", "--to", "till-19", "config", "--key", "first").Input(down).Output()
	s.run("send", "--to", "other.globex", "config").Input(kept).Output()
	rig.Eventually(s.t, "a message each way", func() bool { b := s.tenant("acme").Backlog; return b.Waiting == 1 && b.Queued == 1 })

	s.t.Log("a name that is used again inherits nothing")
	if status := s.request("DELETE", "/agents/TILL-19"); status != http.StatusOK {
		s.t.Fatalf("the API answered %d", status)
	}
	if status := s.request("DELETE", "/agents/till-19"); status != http.StatusNotFound {
		s.t.Errorf("the API answered a repeat with %d", status)
	}
	heir := s.join(s.token("till-19 --tenant globex"), "", "globex's")
	s.run("send", "--to", "till-19", "config", "--key", "first").Input("the heir's").Output()
	var got string
	rig.Eventually(s.t, "the heir's message", func() bool {
		got += s.Holdfast("recv", "--dir", heir.Dir, "config").Output()
		return got != ""
	})
	if strings.Contains(got, "acme") || !strings.Contains(got, "the heir's") {
		s.t.Errorf("the heir received %s", got)
	}
	for _, dir := range s.dirs {
		var a holdfast.AgentStatus
		if err := json.Unmarshal([]byte(s.Holdfast("agents", "show", "--dir", dir, "till-19", "--json").Output()), &a); err != nil || len(a.Moves) != 1 {
			s.t.Errorf("the heir is %+v (%v)", a, err)
		}
	}

	s.t.Log("a tenant that is removed leaves only the audit log")
	s.says(0, "tenants remove acme", "1 agent")
	s.awaitReason(other, "revoked")
	s.refused(fleet, "late", "does not know the token")
	s.says(1, "tenants show acme")
	s.says(0, "audit acme", "tenant.removed")
	for body, want := range map[string]bool{up: false, down: false, kept: true} {
		if stored, backedUp := s.holds(body); stored != want || backedUp != want {
			s.t.Errorf("%s: in the database %v, in a backup %v", body, stored, backedUp)
		}
	}

	s.t.Log("the old hosts stay out after a restart")
	for _, g := range s.gateways {
		g.Stop()
		g.Restart().WaitLog("gateway listening")
	}
	for _, old := range []*rig.Agent{till, other} {
		old.Restart()
		s.awaitReason(old, "revoked")
	}
	heir.Restart()
	heir.WaitConnected()
	s.says(0, "connect till-19 who", "globex's")
	s.lists("", "other.globex", "till-19")
}

func TestTheFirstReleasesAgentsKeepTheirNames(t *testing.T) {
	t.Parallel()
	s, release := newSharedSite(t), rig.BuildRelease(t, rig.FirstRelease)
	old := func(args ...string) *rig.Cmd { return rig.Command(t, release, args...).On(s.Host) }
	s.Dir = filepath.Join(t.TempDir(), "gateway")
	old("init", "--dir", s.Dir, "--name", rig.SiteName).Output()
	gateway := old("gateway", "--dir", s.Dir, "--listen", sharedDoor).Start()
	gateway.WaitLog("gateway listening")
	enrol := func(token, name, greeting string) *rig.Daemon {
		a := old("agent", "--dir", filepath.Join(t.TempDir(), "agent"), "--token-file", token, "--name", name, s.greeter(greeting), s.echoer()).Start()
		a.WaitLog("msg=connected")
		return a
	}
	fleet := func(tenant string) string {
		return rig.File(t, "token", old("token", "--dir", s.Dir, "--uses", "9", "--tenant", tenant).Output())
	}
	acme, longTenant := fleet("acme"), strings.Repeat("t", 63)
	agents := []*rig.Daemon{enrol(acme, "POS-01", "acme's"), enrol(fleet("globex"), "pos-01", "globex's"), enrol(acme, "till.example", "dotted")}
	gateway.Stop()

	s.onSQLite()
	for _, a := range agents {
		a.Restart().WaitLog("msg=connected")
	}
	s.lists("", "POS-01", "pos-01", "till.example")
	s.says(0, "connect TILL.example who", "dotted")
	s.says(0, "connect POS-01 who", "acme's")
	s.says(0, "connect pos-01 who", "globex's")
	s.says(2, "connect Pos-01 who", `"POS-01"`, `"pos-01"`)

	t.Log("a name that may have lost its capitals reaches neither")
	ssh := s.run("connect", "pos-01", "echo")
	ssh.Stdin = strings.NewReader("SSH-2.0-client\r\n")
	if r := ssh.Run(); r.Status != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "--exact-case %n") {
		t.Errorf("ssh got %+v", r)
	}
	ssh = s.run("connect", "--exact-case", "pos-01", "echo")
	ssh.Stdin = strings.NewReader("SSH-2.0-client\r\n")
	if got := ssh.Output(); !strings.HasPrefix(got, "SSH-") {
		t.Errorf("with --exact-case, ssh got %q", got)
	}
	const access = "127.0.0.1:1080"
	s.run("access", "--listen", access).Start().WaitLog("listening")
	key := func(tenant string) string {
		return s.run("api-keys", "create", tenant, "--role", "backend", "--tenant", tenant).Output()
	}
	operator := s.run("admin-token").Output()
	for _, c := range []struct{ proxy, key, host, want string }{
		{access, "", "who.pos-01", "409"},
		{access, "", "WHO.pos-01", "globex's"},
		{sharedAdmin, operator, "who.pos-01", "409"},
		{sharedAdmin, operator, "who.POS-01", "acme's"},
		{sharedAdmin, key("acme"), "who.pos-01", "acme's"},
		{sharedAdmin, key("globex"), "who.pos-01", "globex's"},
	} {
		if got := s.tunnel(c.proxy, c.key, c.host); !strings.Contains(got, c.want) {
			t.Errorf("%s at %s gave %q, want %q", c.host, c.proxy, got, c.want)
		}
	}

	t.Log("the release's agents take new names, however long")
	enrol(acme, "new", "")
	enrol(s.token("--uses 1 --tenant "+longTenant), longTenant, "the long one")
	s.lists("--tenant acme", "POS-01", "new.acme", "till.example")
	s.says(0, "connect "+longTenant+"."+longTenant+" who", "the long one")

	t.Log("a removed twin's name does not lead to the other")
	s.says(0, "agents remove pos-01", "can still be used")
	s.says(1, "connect pos-01 who", "no agent named")
	s.says(1, "agents remove pos-01")
	s.says(0, "connect POS-01 who", "acme's")
}

func TestTheFirstReleasesBacklogStaysOutOfAnotherTenant(t *testing.T) {
	t.Parallel()
	s, release, dir := newSharedSite(t), rig.BuildRelease(t, rig.FirstRelease), filepath.Join(t.TempDir(), "agent")
	s.onSQLite()
	old := func(args ...string) *rig.Cmd {
		return rig.Command(t, release, append(args, "--dir", dir)...).On(s.Host)
	}
	start := func(flags string) *rig.Daemon {
		a := old("agent", "--token-file", s.token(flags)).Start()
		a.WaitLog("msg=connected")
		return a
	}
	waiting := func(tenant string, want int64) {
		rig.Eventually(t, "a message of "+tenant, func() bool { return s.tenant(tenant).Backlog.Waiting == want })
	}
	a := start("till --tenant acme")
	old("send", "sales").Output()
	waiting("acme", 1)
	s.gateways[0].Stop()
	old("send", "sales").Output()
	a.Stop()
	s.gateways[0].Restart().WaitLog("gateway listening")

	a = start("kiosk --tenant globex")
	a.WaitLog("queued for another agent")
	waiting("globex", 0)
	a.Stop()
	start("till")
	waiting("acme", 2)
}

func TestByDefaultATenantLeavesTheDiskHalfFree(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t)
	disk := s.Disk(64)
	s.Dir = filepath.Join(disk.Dir, "gateway")
	s.Holdfast("init", "--dir", s.Dir, "--name", rig.SiteName).Output()
	s.onSQLite()
	for _, tenant := range []string{"acme", "globex"} {
		a := s.join(s.token(tenant+"-01 --tenant "+tenant), "host", "")
		a.WaitConnected()
		a.Stop()
	}
	free := func() int64 {
		var pages int64
		if _, err := fmt.Sscanf(rig.Command(t, "stat", "-f", "-c", "%a", disk.Dir).On(s.Host).Output(), "%d", &pages); err != nil {
			t.Fatal(err)
		}
		return pages * int64(os.Getpagesize())
	}
	send := func(to string) rig.Result {
		cmd := s.run("send", "--to", to, "firmware")
		cmd.Stdin = bytes.NewReader(make([]byte, 1<<20))
		return cmd.Run()
	}
	before, sent := free(), 0
	r := send("acme-01")
	for ; r.Status == 0; r = send("acme-01") {
		sent++
	}
	if left := free(); !strings.Contains(r.Stderr, "tenant") || sent < 4 || before-left > left {
		t.Errorf("%d messages took %d bytes and left %d, and then came %q", sent, before-left, left, r.Stderr)
	}
	if r := send("globex-01"); r.Status != 0 {
		t.Errorf("another tenant got %+v", r)
	}
}
