package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A heldJob is a program that says something, and reads its input only once it is released.
// It answers with the size of that, and fails if it is empty.
type heldJob struct {
	t   *testing.T
	dir string
}

func newHeldJob(t *testing.T) heldJob { return heldJob{t, t.TempDir()} }

func (j heldJob) settings() string {
	return fmt.Sprintf("handle = ['job=%s']\n", script(j.t, "cd "+j.dir+`
		printf 'before, '; printf 'it began ' >&2; echo $$ >> runs
		until [ -e go ]; do sleep 0.05; done
		size=$(wc -c); printf "$size"; printf 'and ended' >&2; [ "$size" -gt 0 ] || exit 65`))
}

func (j heldJob) release() {
	if err := os.WriteFile(filepath.Join(j.dir, "go"), nil, 0o600); err != nil {
		j.t.Fatal(err)
	}
}

// runs returns a process ID for each.
func (j heldJob) runs() []string {
	text, _ := os.ReadFile(filepath.Join(j.dir, "runs"))
	return strings.Fields(string(text))
}

func (b *reloadBed) sendJob(body string) (id string) {
	return b.Holdfast("send", "--dir", b.Dir, "--to", "acme", "job").Input(body).Output()
}

func (b *reloadBed) startJob(job heldJob, body string) (id string) {
	id = b.sendJob(body)
	rig.Eventually(b.t, "the program to start", func() bool { return len(job.runs()) > 0 })
	return id
}

// awaitFate returns all that is known of the message.
func (b *reloadBed) awaitFate(id, fate string) (outcome string) {
	b.t.Helper()
	rig.Eventually(b.t, "the message to be "+fate, func() bool {
		return strings.HasPrefix(b.Holdfast("fate", "--dir", b.Dir, id).Output(), fate)
	})
	return b.Holdfast("fate", "--dir", b.Dir, id, "--json").Output()
}

func TestARunningProgramGoesOnThroughReloads(t *testing.T) {
	t.Parallel()
	job := newHeldJob(t)
	b := startReloadBed(t, gatewaySettings, agentSettings+job.settings())
	first, second := b.startJob(job, strings.Repeat("x", 500_000)), b.sendJob("y") // more than a pipe holds
	b.awaitFate(second, "delivered")
	for range 3 {
		b.reloadBoth()
	}
	if runs := job.runs(); len(runs) != 1 {
		t.Fatalf("the runs are %v, while the first has not ended", runs)
	}
	job.release()
	for id, reply := range map[string]string{first: `"before, 500000"`, second: `"before, 1"`} {
		if outcome := b.awaitFate(id, "handled"); !strings.Contains(outcome, reply) {
			t.Errorf("want the reply %s in %s", reply, outcome)
		}
	}
	if runs := job.runs(); len(runs) != 2 {
		t.Errorf("the runs are %v, want one for each message", runs)
	}
	b.agent.WaitLog("program ended.*pid=" + job.runs()[0] + ".*exit_status=0")
}

func TestAProgramThatWasKeptEndsAsAnyOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings   string
		end        func(*reloadBed, heldJob)
		fate, text string
	}{
		"it fails":          {"", func(_ *reloadBed, job heldJob) { job.release() }, "failed", "exit status 65: it began and ended"},
		"it times out":      {"handle-timeout = '5s'", func(*reloadBed, heldJob) {}, "failed", "stopped after 5s"},
		"the agent stops":   {"", func(b *reloadBed, _ heldJob) { b.agent.Stop(); b.agent.Restart() }, "interrupted", "stopped with the agent"},
		"the agent crashes": {"", func(b *reloadBed, _ heldJob) { b.agent.Signal(os.Kill); b.agent.Wait(); b.agent.Restart() }, "interrupted", "the process ended"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := newHeldJob(t)
			b := startReloadBed(t, gatewaySettings, agentSettings+job.settings()+c.settings)
			id := b.startJob(job, "")
			b.agent.configure(agentSettings) // which names no program
			b.agent.reload()
			b.agent.configure(agentSettings + job.settings())
			c.end(b, job)
			if outcome := b.awaitFate(id, c.fate); !strings.Contains(outcome, c.text) || len(job.runs()) != 1 {
				t.Errorf("want %q after one run, but %v gave %s", c.text, job.runs(), outcome)
			}
			rig.Eventually(t, "the program to be gone", func() bool {
				status, err := os.ReadFile("/proc/" + job.runs()[0] + "/status")
				return err != nil || strings.Contains(string(status), "zombie")
			})
		})
	}
}

func TestAProgramCanReloadItsOwnAgentAndLeaveAChildThatWrites(t *testing.T) {
	t.Parallel()
	job := newHeldJob(t)
	b := startReloadBed(t, gatewaySettings, agentSettings)
	b.agent.configure(agentSettings + fmt.Sprintf("handle = ['job=%s']", script(t, fmt.Sprintf(`cd %s
		(for i in $(seq 2400); do [ -e go ] && break; sleep 0.05; done; seq 100000 && echo child >> runs) &
		%s reload --dir %s`, job.dir, b.agent.binary, b.agent.dir))))
	b.agent.reload()
	if outcome := b.awaitFate(b.sendJob(""), "handled"); !strings.Contains(outcome, "has taken over") {
		t.Errorf("the outcome is %s", outcome)
	}
	b.agent.reload()
	b.agent.reload()
	job.release()
	rig.Eventually(t, "the child to finish", func() bool { return len(job.runs()) == 1 })
}
