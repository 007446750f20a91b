// Package systems runs what "make dist" ships on the systems that it is for,
// under emulation. That is slow, so the tests run only with -systems, which
// "make systems" gives.
package systems

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/testenv"
)

const (
	checkout = "../.."
	// cache holds what takes long to make, from one run to the next.
	cache   = checkout + "/bin/systems"
	version = "0.0.1"
)

var (
	enabled = flag.Bool("systems", false, "run the tests on emulated systems")
	reuse   = flag.Bool("reuse", false, "test the release that the last run built")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *enabled {
		rig.Main(m)
	}
}

// releases has a *sync.Once for each platform.
var releases sync.Map

// released returns the path of the one file that matches pattern, among those
// that "make dist" writes for a platform such as "linux/amd64".
func released(tb testing.TB, platform, pattern string) string {
	tb.Helper()
	dir, err := filepath.Abs(filepath.Join(cache, "dist", platform))
	must(tb, err)
	once, _ := releases.LoadOrStore(platform, new(sync.Once))
	once.(*sync.Once).Do(func() {
		if _, err := os.Stat(dir); err != nil || !*reuse {
			must(tb, os.RemoveAll(dir))
			build(tb, "make", "-C", checkout, "dist", "PLATFORMS="+platform, "VERSION=v"+version, "DIST="+dir)
		}
	})
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) != 1 {
		tb.Fatalf("make dist wrote %q for %s", paths, pattern)
	}
	return paths[0]
}

// build runs a command that may take longer than rig would wait.
func build(tb testing.TB, program string, args ...string) {
	tb.Helper()
	if out, err := exec.CommandContext(tb.Context(), testenv.Tool(tb, program), args...).CombinedOutput(); err != nil {
		tb.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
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
