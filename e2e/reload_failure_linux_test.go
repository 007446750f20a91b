package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/test/rig"
)

func script(t *testing.T, text string) string {
	path := rig.File(t, "script", "#!/bin/sh\n"+text)
	if err := os.Chmod(path, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// meddling returns a build that runs one shell command before its check, and another before it takes over.
func meddling(t *testing.T, check, takeOver string) string {
	return script(t, fmt.Sprintf("case \"$*\" in *--check-config) %s;; *) %s;; esac\nexec %s \"$@\"", check, takeOver, rig.Binary(t, "holdfast")))
}

func TestAFailedCheckChangesNothing(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	client, server := b.pair(upEntrance, gatewayBackend)
	defer b.Listen("127.0.0.1:9009").Close()
	b.gateway.upgrade(script(t, "echo after a signal >&2; exit 1"))
	b.gateway.Signal(syscall.SIGHUP)
	b.gateway.WaitLog("cannot reload, so nothing has changed.*after a signal")
	good := rig.Binary(t, "holdfast")
	for _, c := range []struct{ build, settings, cause string }{
		{good, gatewaySettings + "grase = '1m'", "grase"},
		{good, gatewaySettings + "admin = '127.0.0.1:9009'", "address already in use"},
		{good, gatewaySettings + fmt.Sprintf("dir = %q", rig.NewSite(t, 0).Dir), "--dir has changed"},
		{"/nonexistent", gatewaySettings, "no such file"},
		{script(t, "echo broken >&2; exit 3"), gatewaySettings, "broken"},
		{script(t, "echo The settings are valid."), gatewaySettings, "cannot take over"},
	} {
		b.gateway.upgrade(c.build)
		b.gateway.configure(c.settings)
		wantRefusal(t, b.gateway.reloadCommand(), 1, c.cause)
		passBytes(t, client, server, "as before")
	}
	if strings.Contains(b.agent.Log(), "lost the carrier") {
		t.Error("the agent has noticed")
	}
}

func TestADaemonGoesOnIfItsSuccessorVanishesAfterTheCheck(t *testing.T) {
	t.Parallel()
	job := newHeldJob(t)
	b := startReloadBed(t, gatewaySettings, agentSettings+job.settings())
	id := b.startJob(job, "body")
	checks := []func(){inEveryState(t, "down", b.opener(downEntrance, agentBackend)), inEveryState(t, "up", b.opener(upEntrance, gatewayBackend))}
	b.gateway.configure(gatewayBase)
	b.agent.configure("")
	for _, d := range []*installed{b.gateway, b.agent} {
		d.upgrade(meddling(t, "rm "+d.binary, ":"))
		wantRefusal(t, d.reloadCommand(), 1, "no such file")
		d.WaitLog("cannot reload, so the old process goes on")
	}
	for _, check := range checks {
		check()
	}
	client, server := b.pair(upEntrance, gatewayBackend) // which the new settings lack

	b.agent.configure(agentSettings + job.settings())
	b.agent.upgrade(rig.Binary(t, "holdfast"))
	b.agent.reload()
	passBytes(t, client, server, "kept")
	job.release()
	b.awaitFate(id, "handled")
	if r := b.gateway.Stop(); r.Status != 0 {
		t.Errorf("the gateway stopped with %+v", r)
	}
}

func TestTheDirectoryStaysLockedBetweenTwoProcesses(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	for _, d := range []*installed{b.gateway, b.agent} {
		verdict := filepath.Join(t.TempDir(), "verdict")
		d.upgrade(meddling(t, ":", fmt.Sprintf("flock -n -E 75 %s/lock true; echo $? >> %s", d.dir, verdict)))
		d.reload()
		d.reload()
		if got, _ := os.ReadFile(verdict); string(got) != "75\n75\n" {
			t.Errorf("attempts on the lock of %s ended with %q, want two conflicts", d.dir, got)
		}
	}
}

func TestACrashAtAnyStepOfAReloadResetsStreamsAndLosesNoMessage(t *testing.T) {
	t.Parallel()
	failsWith := func(t *testing.T, d *installed, check, takeOver string) {
		d.upgrade(meddling(t, check, takeOver))
		wantRefusal(t, d.reloadCommand(), 1, "the daemon ended during the reload")
	}
	killedAt := func(d *installed, line string) {
		d.Signal(syscall.SIGHUP)
		d.WaitLog(line)
		d.Kill()
	}
	for step, crash := range map[string]func(*testing.T, *installed){
		"check":   func(t *testing.T, d *installed) { failsWith(t, d, "kill -9 $PPID", ":") },
		"freeze":  func(t *testing.T, d *installed) { d.upgrade(meddling(t, ":", "sleep 60")); killedAt(d, "reloading") },
		"exec":    func(t *testing.T, d *installed) { failsWith(t, d, ":", "kill -9 $$") },
		"restore": func(t *testing.T, d *installed) { failsWith(t, d, ":", `set -- "$@" --admin `+agentBackend) },
		"resume":  func(_ *testing.T, d *installed) { killedAt(d, "reloaded") },
	} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			b := startReloadBed(t, gatewaySettings, agentSettings)
			var sent []string
			for _, d := range []*installed{b.gateway, b.agent} {
				ends := make([]net.Conn, 4)
				ends[0], ends[1] = b.pair(downEntrance, agentBackend)
				ends[2], ends[3] = b.pair(upEntrance, gatewayBackend)
				sent = append(sent, strings.Fields(b.Holdfast("send", "--dir", b.Dir, "--to", "acme", "notes", "--lines").Input(strings.Repeat("down\n", 20)).Output())...)
				sent = append(sent, strings.Fields(b.Holdfast("send", "--dir", b.agent.dir, "notes", "--lines").Input(strings.Repeat("up\n", 20)).Output())...)
				taken := b.Listen(agentBackend)
				crash(t, d)
				taken.Close()
				d.upgrade(rig.Binary(t, "holdfast"))
				d.Restart().WaitLog("connected")
				for _, conn := range ends {
					wantReset(t, "an end of a stream", conn)
				}
			}
			var lines strings.Builder
			rig.Eventually(t, "every message", func() bool {
				for _, dir := range []string{b.Dir, b.agent.dir} {
					lines.WriteString(b.Holdfast("recv", "--dir", dir, "notes").Output())
				}
				return strings.Count(lines.String(), `"id"`) >= 80
			})
			received := lines.String()
			for _, id := range sent {
				if n := strings.Count(received, id); n != 1 {
					t.Errorf("message %s was received %d times", id, n)
				}
			}
		})
	}
}

func TestASlowSuccessorTakesNoAgentForOffline(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	client, server := b.pair(downEntrance, agentBackend)
	b.agent.Pause()
	b.gateway.upgrade(meddling(t, ":", fmt.Sprint("sleep ", store.OfflineAfter.Seconds())))
	b.gateway.reload()
	outwaitADial()
	b.agent.Signal(syscall.SIGCONT)
	passBytes(t, client, server, "kept")
	if events := b.Holdfast("events", "--dir", b.Dir).Output(); strings.Contains(events, "agent.offline") {
		t.Errorf("the events are\n%s", events)
	}
}

func TestANewStreamWaitsForAnAgentsSlowSuccessor(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings, agentSettings)
	b.agent.upgrade(meddling(t, ":", "echo between two >&2; sleep 4")) // longer than a Dial waits otherwise
	b.agent.Signal(syscall.SIGHUP)
	b.agent.WaitLog("between two")
	b.pair(downEntrance, agentBackend)
}
