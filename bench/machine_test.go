package bench

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// machine describes the hardware and the peers.
func machine(tb testing.TB) string {
	var memoryKiB float64
	_, err := fmt.Sscan(field(tb, "/proc/meminfo", "MemTotal:"), &memoryKiB)
	must(tb, err)
	_, model, _ := strings.Cut(field(tb, "/proc/cpuinfo", "model name"), ": ")
	var text strings.Builder
	fmt.Fprintf(&text, "%s cores (%s), %.0f GiB, %s, Linux %s, Go %s.\nPeers: HAProxy %s, nginx %s, OpenSSH %s, stunnel %s",
		rig.Command(tb, "nproc", "--all").Output(), model, memoryKiB/(1<<20),
		strings.Trim(field(tb, "/etc/os-release", "PRETTY_NAME="), `"`),
		versionFrom(tb, "uname", "-r"), strings.TrimPrefix(runtime.Version(), "go"),
		versionFrom(tb, "haproxy", "-v"), versionFrom(tb, "nginx", "-v"),
		versionFrom(tb, "ssh", "-V"), versionFrom(tb, "stunnel", "-version"))
	for _, peer := range [][2]string{
		{"grpc-go", "google.golang.org/grpc"}, {"yamux", "github.com/hashicorp/yamux"},
		{"nats-server", "github.com/nats-io/nats-server/v2"}, {"nats.go", "github.com/nats-io/nats.go"},
	} {
		fmt.Fprintf(&text, ", %s %s", peer[0], field(tb, "bench/go.mod", "\t"+peer[1]+" v"))
	}
	return text.String() + ".\n"
}

func versionFrom(tb testing.TB, program, flag string) string {
	result := rig.Command(tb, program, flag).Run()
	return regexp.MustCompile(`\d+\.\d+(\.\d+)?`).FindString(result.Stdout + result.Stderr)
}

// field returns the rest of a file's first line with that prefix, if it has one.
func field(tb testing.TB, path, prefix string) string {
	tb.Helper()
	text, err := os.ReadFile(path)
	must(tb, err)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
