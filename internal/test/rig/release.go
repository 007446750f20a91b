package rig

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/testenv"
)

// These are commits whose state and whose peers today's build must work with.
const (
	FirstRelease = "900c8054db020ca40f872b1cc3705f0f631dc832"
	LastRelease  = FirstRelease
)

// BuildRelease builds "holdfast" as it was at a commit in this repository's history,
// and returns its path.
func BuildRelease(tb testing.TB, commit string) string {
	tb.Helper()
	top, err := exec.Command(testenv.Tool(tb, "git"), "rev-parse", "--show-toplevel").Output()
	dir := tb.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if err != nil || exec.Command("git", "-C", strings.TrimSpace(string(top)), "archive", "-o", archive, commit).Run() != nil {
		testenv.Missing(tb, "a clone that has the commit "+commit)
	}
	Command(tb, "tar", "-xf", archive, "-C", dir).Output()
	if out, err := exec.Command("go", "-C", dir, "build", "-buildvcs=false", "-race=false", "./cmd/holdfast").CombinedOutput(); err != nil {
		tb.Fatalf("build %s: %v\n%s", commit, err, out)
	}
	return filepath.Join(dir, "holdfast")
}
