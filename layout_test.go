package holdfast_test

import (
	"go/build"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/holdfast/holdfast"

// groups lists the packages from the top down. A package may import from its
// own group and those below. A name covers its subdirectories too, and "." is
// the root package.
var groups = [][]string{
	{"deploy", "e2e", "examples"},
	{"cmd", "internal/cli"},
	{"agent", "gateway", "internal/edge"},
	{"admin", "internal/admin", "internal/cluster"},
	{"alerts", "edgedial", "edgedns", "tlsgate", "internal/mailbox", "internal/monitor", "internal/selection"},
	{"internal/link", "internal/store"},
	{"internal/identity", "internal/wire"},
	{".", "internal/base", "internal/test"},
}

// A program links these only if it imports the provider or the channel that needs them.
const (
	awsSDK      = "github.com/aws"
	dnsLibrary  = "github.com/miekg/dns"
	mailLibrary = "github.com/wneessen/go-mail"
)

var gatewayOnly = []string{"gateway", "internal/admin/proxy", "github.com/jackc/pgx", "github.com/prometheus", "golang.org/x/crypto/acme", "internal/monitor"}

// forbidden is what a package must not pull in, however indirectly.
var forbidden = map[string][]string{
	"agent":                    gatewayOnly,
	"cmd/holdfast-agent":       gatewayOnly,
	"gateway":                  {"alerts/smtp", "edgedns/cloudflare", "edgedns/rfc2136", "edgedns/route53", awsSDK, dnsLibrary, mailLibrary},
	"edgedns/cloudflare":       {awsSDK, dnsLibrary},
	"edgedns/rfc2136":          {awsSDK},
	"cmd/holdfast":             {"internal/test"},
	"internal/monitor/witness": {"internal/identity/pki", "internal/link", "internal/store"},
	"internal/edge":            {"internal/identity/pki", "internal/link", "internal/store"},
}

func TestPackagesImportOnlyDownwards(t *testing.T) {
	graph := importGraph(t)
	for pkg, imports := range graph {
		own := groupOf(pkg)
		if own < 0 {
			t.Errorf("%s is in no group", pkg)
		}
		for _, imported := range imports {
			if _, ours := graph[imported]; ours && groupOf(imported) >= 0 && groupOf(imported) < own {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
		}
	}
}

func TestPackagesPullInNothingForbidden(t *testing.T) {
	graph := importGraph(t)
	for pkg, banned := range forbidden {
		seen := make(map[string]bool)
		var visit func(chain ...string)
		visit = func(chain ...string) {
			last := chain[len(chain)-1]
			if seen[last] {
				return
			}
			seen[last] = true
			if covers(banned, last) {
				t.Errorf("forbidden: %s", strings.Join(chain, " imports "))
				return
			}
			for _, imported := range graph[last] {
				visit(append(chain, imported)...)
			}
		}
		visit(pkg)
	}
}

// On Windows these compile, and then never match what the system returns.
var unportable = regexp.MustCompile(`\bsyscall\.(E[A-Z0-9]+\b|Errno\(\d)|\.WSAE|\.Timeout\(\)|\bos\.IsTimeout\(`)

func TestCodeForWindowsLeavesErrorNumbersToOnePackage(t *testing.T) {
	windows := build.Default
	windows.GOOS = "windows"
	for _, path := range sourceFiles(t) {
		built, err := windows.MatchFile(filepath.Split(path))
		if err != nil {
			t.Fatal(err)
		}
		if !built || covers([]string{"internal/base/errno", "internal/test"}, filepath.ToSlash(path)) {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for i, line := range strings.Split(string(text), "\n") {
			if code, _, _ := strings.Cut(line, "// "); unportable.MatchString(code) {
				t.Errorf("%s:%d: ask package errno in place of %s", path, i+1, unportable.FindString(code))
			}
		}
	}
}

func groupOf(pkg string) int {
	return slices.IndexFunc(groups, func(group []string) bool { return covers(group, pkg) })
}

func covers(names []string, pkg string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(pkg+"/", name+"/") })
}

// importGraph maps each package to what it imports on any system, tests aside.
// This module's packages are named by their directories.
func importGraph(t *testing.T) map[string][]string {
	graph := make(map[string][]string)
	for _, path := range sourceFiles(t) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		pkg := filepath.ToSlash(filepath.Dir(path))
		imports := graph[pkg]
		for _, spec := range file.Imports {
			imported := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module+"/")
			if imported == module {
				imported = "."
			}
			imports = append(imports, imported)
		}
		graph[pkg] = imports
	}
	return graph
}

// sourceFiles lists this module's Go files for every system, tests aside.
func sourceFiles(t *testing.T) (paths []string) {
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "bench" || entry.Name() == "testdata" || entry.IsDir() && path != "." && entry.Name()[0] == '.':
			return filepath.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			paths = append(paths, path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}
