package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// keepSending has each conn send seeded bytes to the other, until finish is called.
func keepSending(t *testing.T, a, b *net.TCPConn) (advance, finish func()) {
	var (
		g             errgroup.Group
		stop          atomic.Bool
		sent, arrived [2]atomic.Int64
	)
	for i, conn := range []*net.TCPConn{a, b} {
		g.Go(func() error {
			for source := seededBytes(byte(i), 1<<50); !stop.Load(); time.Sleep(20 * time.Millisecond) {
				n, err := io.CopyN(conn, source, 100_003)
				if sent[i].Add(n); err != nil {
					return err
				}
			}
			return conn.CloseWrite()
		})
		g.Go(func() error {
			err := compareBytes(conn, seededBytes(byte(1-i), 1<<50), &arrived[1-i])
			if !stop.Swap(true) {
				t.Errorf("a transfer ended early: %v", err)
			}
			return err
		})
	}
	advance = func() {
		t.Helper()
		goal := [2]int64{sent[0].Load(), sent[1].Load()}
		rig.Eventually(t, "a transfer to go on", func() bool { return stop.Load() || arrived[0].Load() > goal[0] && arrived[1].Load() > goal[1] })
	}
	return advance, func() {
		t.Helper()
		stop.Store(true)
		if err := g.Wait(); err != nil || sent[0].Load() != arrived[0].Load() || sent[1].Load() != arrived[1].Load() {
			t.Errorf("%d of %d and %d of %d bytes arrived: %v", arrived[0].Load(), sent[0].Load(), arrived[1].Load(), sent[1].Load(), err)
		}
	}
}

// converse starts a program, and returns how to type a line and await a text.
func converse(t *testing.T, c *rig.Cmd) (say func(line, answer string), hangUp func()) {
	stdin, typed := openInput(t)
	c.Stdin = stdin
	session := c.Start()
	say = func(line, answer string) {
		t.Helper()
		fmt.Fprintln(typed, line)
		rig.Eventually(t, answer, func() bool { return strings.Contains(session.Stdout(), answer) || !session.Running() })
	}
	return say, func() {
		t.Helper()
		running := session.Running()
		typed.Close()
		if r := session.Wait(); r.Status != 0 || !running {
			t.Errorf("%v ended with %+v", c, r)
		}
	}
}

func (b *reloadBed) ssh(t *testing.T, addr string) *rig.Cmd {
	key := filepath.Join(t.TempDir(), "key") // for the host and the user alike
	rig.Command(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Output()
	me, err := user.Current()
	if err = errors.Join(err, os.MkdirAll("/run/sshd", 0o755)); err != nil {
		t.Fatal(err)
	}
	rig.Command(t, "sshd", "-D", "-e", "-f", rig.File(t, "sshd_config", fmt.Sprintf(
		"ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %[2]s.pub\nStrictModes no\nPidFile none\nUsePAM yes\n", addr, key))).On(b.Host).Start().WaitPort(addr)
	return rig.Command(t, "ssh", "-F", "none", "-i", key, "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
		"-o", fmt.Sprintf("ProxyCommand=%s connect --dir %s %%h ssh", rig.Binary(t, "holdfast"), b.Dir), me.Username+"@acme", "cat").On(b.Host)
}

const laterVersion = "v99.0.0"

func TestSessionsAndTransfersSurviveTwentyUpgradesOfBothDaemons(t *testing.T) {
	t.Parallel()
	const sshd = "127.0.0.1:2222"
	postgres, sockets := rig.StartPostgres(t), rig.SocketDir(t)
	b := startReloadBed(t,
		gatewayBase+fmt.Sprintf("expose = ['up=%s', 'db=unix:%s']", gatewayBackend, postgres.Socket()),
		fmt.Sprintf("expose = ['down=%s', 'ssh=%s']\nforward = ['%s=up', 'unix:%s/.s.PGSQL.5432=db']", agentBackend, sshd, upEntrance, sockets))
	builds, versions := []string{rig.Stamped(t, laterVersion), rig.Binary(t, "holdfast")}, []string{laterVersion, "devel"}

	database, _, _ := strings.Cut(postgres.NewDatabase(), "?")
	sql, endSQL := converse(t, rig.Command(t, "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", database+"?host="+sockets))
	sql("BEGIN; CREATE TABLE rounds (n int); SELECT 'begun';", "begun")
	shell, endShell := converse(t, b.ssh(t, sshd))
	shell("hello", "hello")
	client, server := b.pair(downEntrance, agentBackend)
	advanceDown, finishDown := keepSending(t, client, server)
	client, server = b.pair(upEntrance, gatewayBackend)
	advanceUp, finishUp := keepSending(t, client, server)

	var early [2]int
	for round := range 20 {
		build := builds[round%2]
		b.gateway.upgrade(build)
		b.agent.upgrade(build)
		switch round % 4 {
		case 0, 1:
			if kept := [2]int{b.gateway.reload(), b.agent.reload()}; kept != [2]int{4, 4} {
				t.Fatalf("round %d kept %v streams, want 4 each", round, kept)
			}
		case 2:
			b.reloadBoth()
		case 3:
			edge := b.Edges[b.EdgeAddrs[round/4%2]]
			edge.Signal(syscall.SIGKILL)
			b.reloadBoth()
			edge.Restart()
		}
		sql(fmt.Sprintf("INSERT INTO rounds VALUES (%d) RETURNING 'row ' || n || '.';", round), fmt.Sprintf("row %d.", round))
		shell(fmt.Sprintf("line %d.", round), fmt.Sprintf("line %d.", round))
		advanceDown()
		advanceUp()
		for i, d := range []*installed{b.gateway, b.agent} {
			if running, _ := os.Readlink(d.proc("exe")); running != build {
				t.Fatalf("round %d: %s is running, want %s", round, running, build)
			}
			d.wantVersion(versions[round%2])
			// One that leaked in each reload would be 18 more. Database connections come and go.
			switch round {
			case 1:
				early[i] = d.descriptors()
			case 19:
				rig.Eventually(t, "no more descriptors than at first", func() bool { return d.descriptors() <= early[i]+8 })
			}
		}
	}
	if got := postgres.Query(database+"?host="+sockets, "SELECT to_regclass('rounds') IS NULL"); got != "t" {
		t.Errorf("the transaction is not open any more: %q", got)
	}
	sql("COMMIT; SELECT 'done';", "done")
	if got := postgres.Query(database+"?host="+sockets, "SELECT count(*) FROM rounds"); got != "20" {
		t.Errorf("the transaction has %s rows, want 20", got)
	}
	endSQL()
	endShell()
	finishDown()
	finishUp()
	if events := b.Holdfast("events", "--dir", b.Dir).Output(); strings.Contains(events, "agent.offline") || !strings.Contains(events, "agent.online") {
		t.Errorf("want the agent online throughout, but the events are\n%s", events)
	}
}

func TestAReloadAppliesTheSettingsAndResetsWhatTheyDrop(t *testing.T) {
	t.Parallel()
	const moved = "127.0.0.1:9003"
	b := startReloadBed(t, gatewaySettings, agentSettings)
	downClient, downServer := b.pair(downEntrance, agentBackend)
	upClient, upServer := b.pair(upEntrance, gatewayBackend)

	b.agent.configure("forward = ['" + moved + "=up']")
	if kept := b.agent.reload(); kept != 1 {
		t.Errorf("%d streams were kept, want 1", kept)
	}
	wantReset(t, "the client of a dropped service", downClient)
	wantReset(t, "its server", downServer)
	passBytes(t, upClient, upServer, "kept")
	if _, err := b.DialContext(t.Context(), "tcp", upEntrance); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a port that the settings have dropped gave %v", err)
	}

	// A stream that was kept still counts.
	b.gateway.configure(gatewaySettings + "agent-streams = 1")
	b.gateway.reload()
	beyond, err := b.DialContext(t.Context(), "tcp", moved)
	if err == nil {
		defer beyond.Close()
	}
	b.agent.WaitLog("at its cap of 1 streams")
	passBytes(t, upServer, upClient, "kept")

	b.gateway.configure(gatewaySettings + "allow-service = ['up=region=eu']")
	b.gateway.reload()
	wantReset(t, "a client that is no longer allowed", upClient)
	wantReset(t, "its server", upServer)
}

func TestPausesAndRevocationsReachTheStreamsThatWereKept(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	downClient, _ := b.pair(downEntrance, agentBackend)
	_, upServer := b.pair(upEntrance, gatewayBackend)
	b.reloadBoth()
	b.Holdfast("pause", "--dir", b.agent.dir, "--service", "down").Output()
	wantReset(t, "the client of a paused service", downClient)
	b.agent.WaitLog(`stream ended.*service=down.*paused`)
	if n := strings.Count(b.agent.Log(), "stream ended"); n != 1 {
		t.Errorf("the record has %d ends, want only the pause's", n)
	}
	b.reloadBoth()
	wantRefusal(t, b.Holdfast("connect", "--dir", b.Dir, "acme", "down"), 1, "paused")
	b.Holdfast("agents", "revoke", "--dir", b.Dir, "acme").Output()
	wantReset(t, "the server of a revoked agent", upServer)
}

func TestADaemonThatIsProcessOneTellsItsSupervisorOnlyThatItIsReady(t *testing.T) {
	t.Parallel()
	site, path := rig.NewSite(t, 0), filepath.Join(rig.SocketDir(t), "notify")
	supervisor, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer supervisor.Close()
	_ = supervisor.SetDeadline(time.Now().Add(5 * time.Minute))
	run := rig.Command(t, "unshare", "--pid", "--fork", "--mount-proc", rig.Binary(t, "holdfast"), "gateway", "--dir", site.Dir, "--listen", rig.SiteOrigin).On(site.Host)
	run.Env = []string{"NOTIFY_SOCKET=" + path}
	run.Start()
	// The units name the daemon's own file of settings.
	config := rig.File(t, "gateway.toml", fmt.Sprintf("dir = %q\n", site.Dir)+gatewaySettings)
	for reloads := 0; ; reloads++ {
		state := make([]byte, 64)
		if n, _, err := supervisor.ReadFrom(state); string(state[:n]) != "READY=1" {
			t.Fatalf("after %d reloads the supervisor was told %q: %v", reloads, state[:n], err)
		}
		if reloads == 2 {
			return
		}
		site.Holdfast("reload", "--config", config).Output()
	}
}

func TestAnAgentThatStaysAwayAfterAReloadGoesOffline(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	b.agent.Pause()
	b.gateway.reload()
	follower := b.Holdfast("events", "--dir", b.Dir, "--follow").Start()
	rig.Eventually(t, "agent.offline", func() bool { return strings.Contains(follower.Stdout(), "agent.offline") })
}

func TestASuccessorMigratesTheDatabases(t *testing.T) {
	t.Parallel()
	later, job := rig.Migrating(t, laterVersion, "CREATE TABLE later (n INTEGER);"), newHeldJob(t)
	b := startReloadBed(t, gatewaySettings, agentSettings+job.settings())
	id := b.startJob(job, "body")
	client, server := b.pair(downEntrance, agentBackend)
	advance, finish := keepSending(t, client, server)
	for _, d := range []*installed{b.gateway, b.agent} {
		d.upgrade(later)
		d.reload()
		d.wantVersion(laterVersion)
		advance()
	}
	job.release()
	b.awaitFate(id, "handled")

	// The earlier build finds that it can no longer read the gateway's.
	b.gateway.upgrade(rig.Binary(t, "holdfast"))
	wantRefusal(t, b.gateway.reloadCommand(), 1, "newer")
	advance()

	// An agent's streams never depend on its database.
	b.agent.upgrade(rig.Binary(t, "holdfast"))
	b.agent.reload()
	finish()
	if status := b.Holdfast("status", "--dir", b.agent.dir).Run().Stdout; !strings.Contains(status, "a newer Holdfast wrote it") {
		t.Errorf("the earlier build says:\n%s", status)
	}
}

func TestAReleasedAgentResumesAfterAReload(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	b.agent.Stop()
	released := rig.Command(t, rig.BuildRelease(t, rig.FirstRelease), "agent", "--dir", filepath.Join(t.TempDir(), "agent"),
		"--token-file", b.TokenFile("acme"), "--expose", "down="+agentBackend, "--forward", upEntrance+"=up").On(b.Host).Start()
	released.WaitLog("connected")
	checks := []func(){inEveryState(t, "down", b.opener(downEntrance, agentBackend)), inEveryState(t, "up", b.opener(upEntrance, gatewayBackend))}
	for range 3 {
		b.gateway.reload()
	}
	for _, check := range checks {
		check()
	}
}

func TestAnAgentThatIsProcessOneKeepsItsStreamsAndPrograms(t *testing.T) {
	t.Parallel()
	job := newHeldJob(t)
	b := startReloadBed(t, gatewaySettings, agentSettings+job.settings())
	b.agent.Stop()
	b.agent.Daemon = rig.Command(t, "unshare", "--pid", "--fork", "--mount-proc", b.agent.binary, "agent", "--config", b.agent.config).On(b.Host).Start()
	b.agent.WaitLog("connected")
	id := b.startJob(job, "body")
	client, server := b.pair(downEntrance, agentBackend)
	b.agent.reload()

	// Process 1 gets only the signals that it has asked for.
	children, _ := os.ReadFile(b.agent.proc(fmt.Sprintf("task/%d/children", b.agent.Pid())))
	first := strings.TrimSpace(string(children))
	if status, err := os.ReadFile("/proc/" + first + "/status"); !strings.Contains(string(status), first+"\t1\n") {
		t.Fatalf("%q is not process 1: %v\n%s", first, err, status)
	}
	rig.Command(t, "sh", "-c", "kill -HUP "+first).Output()
	b.agent.WaitLog("(?s)reloaded.*reloaded")
	passBytes(t, client, server, "kept")
	job.release()
	b.awaitFate(id, "handled")
	rig.Command(t, "sh", "-c", "kill -TERM "+first).Output()
	if r := b.agent.Wait(); r.Status != 0 {
		t.Errorf("the agent stopped with %+v", r)
	}
}
