// Package deploy tests what is shipped, from outside the checkout.
package deploy

import (
	"debug/elf"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	// The test cache cannot see what the binaries are built from, unless the
	// tests import it too.
	_ "github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/testenv"
)

const (
	version  = "0.0.1"
	platform = "_linux_" + runtime.GOARCH

	secretKey = "holdfast.key"
	publicKey = "holdfast.pub"

	maxAgentSize = 18_000_000
)

// release is one run of "make dist" that all tests share.
var release struct {
	dir  string
	once sync.Once
}

func TestMain(m *testing.M) {
	var err error
	if release.dir, err = os.MkdirTemp("", "holdfast-dist"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(release.dir)
	m.Run()
}

// released returns the path of the one released file that matches pattern.
func released(tb testing.TB, pattern string) string {
	tb.Helper()
	testenv.Tool(tb, "make")
	release.once.Do(func() {
		newKey(tb, release.dir)
		build(tb, "..", nil, makeDist(filepath.Join(release.dir, "dist"))...)
	})
	paths, _ := filepath.Glob(filepath.Join(release.dir, "dist", pattern))
	if len(paths) != 1 {
		tb.Fatalf("make dist wrote %q for %s", paths, pattern)
	}
	return paths[0]
}

// makeDist returns the command that writes the release to dir.
func makeDist(dir string) []string {
	return []string{
		"make", "dist", "PLATFORMS=linux/" + runtime.GOARCH, "VERSION=v" + version,
		"SIGNING_KEY=" + filepath.Join(release.dir, secretKey), "DIST=" + dir,
	}
}

// newKey writes a pair of keys to dir.
func newKey(tb testing.TB, dir string) {
	tb.Helper()
	rig.Command(tb, "minisign", "-G", "-W", "-f", "-s", filepath.Join(dir, secretKey), "-p", filepath.Join(dir, publicKey)).Output()
}

// build runs a command in dir. It may compile for longer than rig would wait.
func build(tb testing.TB, dir string, env []string, command ...string) {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), testenv.Tool(tb, command[0]), command[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
}

// unpacked returns the path of the named binary, out of its archive.
func unpacked(tb testing.TB, name string) string {
	tb.Helper()
	dir, folder := tb.TempDir(), name+"_"+version+platform
	rig.Command(tb, "tar", "-xzf", released(tb, folder+".tar.gz"), "-C", dir).Output()
	return filepath.Join(dir, folder, name)
}

func read(tb testing.TB, path string) string {
	tb.Helper()
	text, err := os.ReadFile(path)
	must(tb, err)
	return string(text)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestEveryReleasedFileHasItsChecksum(t *testing.T) {
	t.Parallel()
	checked := rig.Command(t, "sh", "-c", `cd "${0%/*}" && sha256sum --check SHA256SUMS`, released(t, "SHA256SUMS")).Output()
	if n := strings.Count(checked, ": OK"); n != 8 {
		t.Errorf("want an archive, a deb, an rpm and an SBOM of each binary, and got:\n%s", checked)
	}
}

func TestBinariesKnowTheirRelease(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		if got := rig.Command(t, unpacked(t, name), "version").Output(); !strings.Contains(got, " v"+version+" ") {
			t.Errorf("%s version printed %q", name, got)
		}
	}
}

func TestAgentIsSmallAndStatic(t *testing.T) {
	t.Parallel()
	path := unpacked(t, "holdfast-agent")
	if size := len(read(t, path)); size > maxAgentSize {
		t.Errorf("holdfast-agent has %d bytes, over %d: go build -ldflags=-dumpdep shows what pulls in what", size, maxAgentSize)
	}
	binary, err := elf.Open(path)
	must(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("holdfast-agent needs a dynamic linker")
	}
}

func TestRPMsHoldWhatTheDebsDo(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		rpm := rig.Command(t, "rpm", "--dbpath", t.TempDir(), "--query", "--list", "--scripts", "--package", released(t, name+"-"+version+"*.rpm")).Output()
		deb := rig.Command(t, "dpkg-deb", "--contents", released(t, name+"_*.deb")).Output()
		files := regexp.MustCompile(`(?m)^-.* \.(/\S+)$`).FindAllStringSubmatch(deb, -1)
		for _, file := range files {
			if !strings.Contains(rpm, file[1]) {
				t.Errorf("%s's rpm lacks %s", name, file[1])
			}
		}
		if len(files) < 3 || !strings.Contains(rpm, "useradd") {
			t.Errorf("%s has:\n%s\n%s", name, deb, rpm)
		}
	}
}

func TestTheWholeManualIsShipped(t *testing.T) {
	t.Parallel()
	source := os.DirFS("..")
	manual, err := fs.Glob(source, "*.md")
	must(t, err)
	must(t, fs.WalkDir(source, "docs", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			manual = append(manual, path)
		}
		return err
	}))
	root := t.TempDir()
	rig.Command(t, "dpkg-deb", "--extract", released(t, "holdfast_*.deb"), root).Output()
	for _, dir := range []string{filepath.Dir(unpacked(t, "holdfast")), filepath.Join(root, "usr/share/doc/holdfast")} {
		for _, path := range manual {
			if _, err := os.Stat(filepath.Join(dir, path)); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestShellsCompleteACommandLine(t *testing.T) {
	t.Parallel()
	bin := filepath.Dir(unpacked(t, "holdfast"))
	for shell, script := range map[string]string{
		"bash": `source <(holdfast completion bash); COMP_WORDS=(holdfast edges dr) COMP_CWORD=2
			_holdfast_complete holdfast; echo "${COMPREPLY[@]}"`,
		"fish": `holdfast completion fish | source; complete --do-complete 'holdfast edges dr'`,
		// Zsh's own functions work only in its line editor.
		"zsh": `compdef() { words=($2 edges dr) CURRENT=3; $1 }; compset() { }; compadd() { print ${(P)2} }
			source <(holdfast completion zsh)`,
	} {
		cmd := rig.Command(t, shell, "-c", script)
		cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
		if got := cmd.Output(); got != "drain" {
			t.Errorf("%s offered %q", shell, got)
		}
	}
}

func TestColourIsForTerminalsAlone(t *testing.T) {
	t.Parallel()
	const failing = "TERM=xterm NO_COLOR= "
	binary := unpacked(t, "holdfast-agent")
	for line, want := range map[string]bool{
		failing + binary + " status":                 true,
		failing + binary + " status 2>&1 | cat":      false,
		failing + "NO_COLOR=1 " + binary + " status": false,
	} {
		got := rig.Command(t, "script", "--quiet", "--command", line, os.DevNull).Run().Stdout
		if !strings.Contains(got, "missing flags") || strings.Contains(got, "\x1b[31m") != want {
			t.Errorf("%s printed %q", line, got)
		}
	}
}
