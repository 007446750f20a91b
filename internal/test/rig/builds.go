package rig

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/holdfast/holdfast"

// Stamped returns the path of another build of "holdfast" than [Binary], which has that version.
func Stamped(tb testing.TB, version string) string {
	tb.Helper()
	return rebuild(tb, version)
}

// Migrating is like [Stamped], for a build whose gateway and agent each have one more
// migration, of that SQL.
func Migrating(tb testing.TB, version, sql string) string {
	tb.Helper()
	store, err := exec.Command("go", "list", "-f", "{{.Dir}}", module+"/internal/store").Output()
	check(tb, err)
	added := map[string]string{}
	for _, schema := range []string{"gateway", "agent"} {
		dir := filepath.Join(strings.TrimSpace(string(store)), "migrations", schema)
		steps, err := filepath.Glob(filepath.Join(dir, "*.sql"))
		check(tb, err)
		added[filepath.Join(dir, fmt.Sprintf("%04d_later.sql", len(steps)+1))] = File(tb, "later.sql", sql)
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": added})
	check(tb, err)
	return rebuild(tb, version, "-overlay", File(tb, "overlay.json", string(overlay)))
}

func rebuild(tb testing.TB, version string, flags ...string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "holdfast")
	args := append([]string{
		"build", "-buildvcs=false", fmt.Sprintf("-race=%t", raceEnabled()), "-o", path,
		"-ldflags=-s -X " + module + "/internal/base/version.release=" + version,
	}, flags...)
	if out, err := exec.Command("go", append(args, module+"/cmd/holdfast")...).CombinedOutput(); err != nil {
		tb.Fatalf("go build: %v\n%s", err, out)
	}
	return path
}
