package e2e

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/rig/browser"
)

// A page starts from what testdata/manual/PAGE.sh sets up, or else from the
// running installation of testdata/manual/lib.sh.
func TestTheManualRunsAsWritten(t *testing.T) {
	t.Parallel()
	for _, page := range manual.Pages(t) {
		name := strings.TrimSuffix(path.Base(page.Path), ".md")
		blocks := slices.DeleteFunc(page.Blocks, func(b manual.Block) bool { return b.Info != "sh" })
		// Two guides need the packages, so package deploy runs them.
		if page.Path != "docs/tutorial.md" && path.Dir(page.Path) != "docs/guides" || name == "production" || name == "verify" || len(blocks) == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newReader(t)
			r.follow("the setup", manual.Block{Text: fmt.Sprintf("if [ -e ../%[1]s.sh ]; then . ../%[1]s.sh; else installation; fi", name)})
			for _, block := range blocks {
				r.follow(fmt.Sprint(page.Path, ":", block.Line), block)
			}
		})
	}
}

func TestAFailedCommandOfTheManualIsNoticed(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	for _, script := range []string{"holdfast nonsense; true", "holdfast nonsense | cat", "sudo false; true", `echo "$(false)"`} {
		if printed := r.run(script); !strings.Contains(printed, failureMark) {
			t.Errorf("%s printed %q", script, printed)
		}
	}
}

// failureMark is what lib.sh prints when a command fails.
const failureMark = "FAILED: "

// A reader is somebody at a shell, on a host that reaches no other.
type reader struct {
	t     *testing.T
	dir   string
	keys  *os.File
	shell *rig.Daemon
	typed int
}

// login gives the shell an ordinary user, as PostgreSQL demands, who may do what
// the pages use sudo for. Whatever it starts ends with its PID namespace.
const login = `
chmod a+rw /etc/hosts /etc/resolv.conf # the host's own
cp -R testdata/manual/. "$0"
mkdir "$0/bin" "$0/home"
cp "$@" "$0/bin"
chown -R nobody "$0"
cd "$0/home"
caps=+net_admin,+net_bind_service
exec unshare --pid --ipc --fork --mount-proc \
	setpriv --reuid nobody --regid 65534 --clear-groups --inh-caps $caps --ambient-caps $caps \
	env -i HOME="$PWD" LANG=C.UTF-8 PATH="$0/bin:/usr/sbin:/usr/bin" bash`

func newReader(t *testing.T) *reader {
	host := rig.NewLAN(t).Host()
	dir, err := os.MkdirTemp("", "manual") //nolint:usetesting // another user must reach it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	stdin, keys, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	t.Cleanup(func() { keys.Close() })
	cmd := rig.Command(t, "sh", "-ec", login, dir, rig.Binary(t, "holdfast"), rig.Binary(t, "holdfast-agent")).On(host)
	cmd.Stdin = stdin
	fmt.Fprintln(keys, ". ../lib.sh")
	return &reader{t: t, dir: dir, keys: keys, shell: cmd.Start()}
}

// foreground matches a daemon for which a reader would open another terminal.
var foreground = regexp.MustCompile(`(?m)^(?:\w+=\S+ )*holdfast(?:-agent)? (gateway|agent|edge|witness) (?:.*\\\n)*.*[^&\\\n]$`)

// follow types a block. If the page shows its output, the block is typed again
// until that appears, since a test is quicker than a reader.
func (r *reader) follow(where string, block manual.Block) {
	r.t.Helper()
	script := foreground.ReplaceAllString(block.Text, "start $1 env $0")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		printed := r.run(script)
		missing := block.Missing(printed)
		if len(missing) == 0 && !strings.Contains(printed, failureMark) {
			return
		}
		if block.Output == "" || time.Now().After(deadline) {
			r.t.Fatalf("%s:\n%s\nprinted:\n%s\nlines missing: %q", where, block.Text, printed, missing)
		}
	}
}

func (r *reader) run(script string) (printed string) {
	r.t.Helper()
	r.typed++
	output := filepath.Join(r.dir, fmt.Sprint("output", r.typed))
	fmt.Fprintf(r.keys, "{\n%s\n} < /dev/null > %s 2>&1; echo block %d ended >&2\n", script, output, r.typed)
	r.shell.WaitLog(fmt.Sprintf("block %d ended", r.typed))
	text, err := os.ReadFile(output)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(text)
}

// With HOLDFAST_SCREENSHOTS=$PWD/docs/images, this retakes dashboard.png.
func TestTheManualsPictureShowsABlockedEdge(t *testing.T) {
	t.Parallel()
	m := startMesh(t, "ams1 fra1 nyc1 sin1", meshPace, "--admin", meshAdmin)
	for _, name := range []string{"acme-01", "acme-02", "acme-03"} {
		m.hosts[name] = m.lan.Host()
		m.startNamedAgent(name)
	}
	url, token := m.dashboard()
	tab := browser.Open(t)
	tab.Go(url + "/#token=" + token)
	tab.See("main", "4 of 4 in rotation", "3 agents connected")
	if os.Getenv("HOLDFAST_SCREENSHOTS") != "" {
		time.Sleep(40 * time.Second) // fills the charts
	}
	m.block("sin1", "fra1 nyc1")
	m.await("healthy healthy healthy unreachable", "ams1 fra1 nyc1")
	tab.See("main", "Unreachable", "3 of 4 in rotation")
	tab.Shoot("dashboard")
}
