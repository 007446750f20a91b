package deploy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestTheManualsCheckPassesOnlyWhatWasReleased(t *testing.T) {
	t.Parallel()
	const deb = "holdfast-agent_" + version + "_" + runtime.GOARCH + ".deb"
	ours := strings.NewReplacer("1.2.0", version, "amd64", runtime.GOARCH)
	check := manual.Read(t, "docs/guides/verify.md").Blocks[0]
	check.Text, check.Output = ours.Replace(check.Text), ours.Replace(check.Output)

	const alter = "printf x >> " + deb + "; "
	const rehash = "sha256sum " + deb + " > SHA256SUMS; "
	for name, c := range map[string]struct{ change, complaint string }{
		"as released":               {},
		"an altered package":        {alter, "FAILED"},
		"a missing package":         {"rm " + deb, "FAILED"},
		"altered sums":              {alter + rehash, "verification failed"},
		"no signature":              {alter + rehash + "rm *.minisig", "SHA256SUMS.minisig"},
		"another's signature":       {alter + rehash + "minisign -G -W -s k -p p; minisign -S -s k -m SHA256SUMS", "key id"},
		"another version's comment": {"sed -i '3s/$/0/' *.minisig", "verification failed"},
		"a package that is not in the release": {
			"sed -i /" + deb + "/d SHA256SUMS; minisign -S -m SHA256SUMS -s " + filepath.Join(release.dir, secretKey), "no properly formatted",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			rig.Command(t, "cp", released(t, deb), released(t, "SHA256SUMS"), released(t, "*.minisig"), filepath.Join(release.dir, publicKey), dir).Output()
			build(t, dir, nil, "sh", "-ec", c.change)
			got := rig.Command(t, "env", "--chdir", dir, "LC_ALL=C", "sh", "-c", check.Text).Run()
			if c.change == "" && (got.Status != 0 || len(check.Missing(got.Stdout)) > 0) ||
				c.change != "" && (got.Status == 0 || strings.Contains(got.Stdout, "OK") || !strings.Contains(got.Stdout+got.Stderr, c.complaint)) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestAMissingKeyStopsTheReleaseAtOnce(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "dist")
	cmd := rig.Command(t, "./dist", out, version, "linux/"+runtime.GOARCH)
	cmd.Env = []string{"SIGNING_KEY=missing.key"}
	got := cmd.Run()
	if _, err := os.Stat(out); err == nil || got.Status == 0 || !strings.Contains(got.Stderr, "missing.key") {
		t.Errorf("got %+v", got)
	}
}

func TestAnotherBuilderMakesTheSameRelease(t *testing.T) {
	t.Parallel()
	first := filepath.Dir(released(t, "SHA256SUMS"))
	bin, err := filepath.Abs("../bin")
	must(t, err)
	// The clone gets what is yet to be committed too, with other times and modes.
	clone, second := filepath.Join(t.TempDir(), "else where"), t.TempDir()
	build(t, "..", nil, "sh", "-ec", `umask 077
		git clone --quiet --shared --no-checkout . "$0"
		git ls-files -z --cached --others --exclude-standard | sort -rz | tar -c --null -T - --ignore-failed-read |
			tar -x --touch --no-same-permissions -C "$0"`, clone)
	habits := []string{"TZ=Asia/Tokyo", "LC_ALL=C.UTF-8", "GOFLAGS=-tags=netgo", "GOAMD64=v2", "TAR_OPTIONS=--format=posix", "TMPDIR=" + t.TempDir()}
	build(t, clone, habits, slices.Concat([]string{"sh", "-c", `umask 077; "$@"`, "sh"}, makeDist(second), []string{"BIN=" + bin})...)
	rig.Command(t, "diff", "--recursive", first, second).Output()

	// Both builds had this host's name.
	host := rig.Command(t, "rpm", "--dbpath", t.TempDir(), "--query", "--queryformat", "%{BUILDHOST} ", "--package",
		released(t, "holdfast-"+version+"*.rpm"), released(t, "holdfast-agent-*.rpm")).Output()
	if host != "reproducible reproducible" {
		t.Errorf("the rpms were built on %q", host)
	}
}

func TestEachSBOMIsValidAndTrueToItsBinary(t *testing.T) {
	t.Parallel()
	schema := cycloneDXSchema(t)
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		text, binary := read(t, released(t, name+"_*.cdx.json")), unpacked(t, name)
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		must(t, err)
		must(t, schema.Validate(document))

		var bom cdx.BOM
		must(t, cdx.NewBOMDecoder(strings.NewReader(text), cdx.BOMFileFormatJSON).Decode(&bom))
		program, sum := bom.Metadata.Component, fmt.Sprintf("%x", sha256.Sum256([]byte(read(t, binary))))
		if program.Name != name || program.Version != "v"+version || (*program.Hashes)[0].Value != sum {
			t.Errorf("%s has the hash %s, and is described as %+v", name, sum, program)
		}
		var got, want []string
		for _, c := range *bom.Components {
			got = append(got, c.PackageURL)
		}
		for line := range strings.Lines(rig.Command(t, "go", "version", "-m", binary).Output()) {
			if f := strings.Fields(line); f[0] == binary+":" {
				want = append(want, "pkg:golang/stdlib@"+strings.TrimPrefix(f[1], "go"))
			} else if f[0] == "dep" {
				want = append(want, "pkg:golang/"+f[1]+"@"+strings.ReplaceAll(f[2], "+", "%2B"))
			}
		}
		if len(want) < 2 || !slices.Equal(got, want) {
			t.Errorf("%s contains\n%q\nand its SBOM lists\n%q", name, want, got)
		}
	}
}

func TestEachBinaryComesWithTheLicencesOfItsModules(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		binary, root := unpacked(t, name), t.TempDir()
		notices := read(t, binary+"-notices.txt")
		want := []string{"Copyright 2009 The Go Authors", "Apache License", "Permission is hereby granted"}
		for line := range strings.Lines(rig.Command(t, "go", "version", "-m", binary).Output()) {
			if f := strings.Fields(line); f[0] == "dep" {
				want = append(want, f[1]+" "+f[2]+": ")
			}
		}
		for _, text := range want {
			if !strings.Contains(notices, text) {
				t.Errorf("%s's notices lack %q", name, text)
			}
		}
		rig.Command(t, "dpkg-deb", "--extract", released(t, name+"_*.deb"), root).Output()
		if read(t, filepath.Join(root, "usr/share/doc", name, name+"-notices.txt")) != notices {
			t.Errorf("%s's deb has other notices than its archive", name)
		}
	}
}

// cycloneDXSchema compiles the standard's own schema, which comes with its Go module.
func cycloneDXSchema(t *testing.T) *jsonschema.Schema {
	const base = "http://cyclonedx.org/schema/"
	dir := rig.Command(t, "go", "list", "-m", "-f", "{{.Dir}}/schema", "github.com/CycloneDX/cyclonedx-go").Output()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	for name, file := range map[string]string{
		"bom-1.6.schema.json": "bom-1.6.schema.json", "spdx.schema.json": "spdx.schema.json", "jsf-0.82.schema.json": "jsf-0.82.schemax.json",
	} {
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(read(t, filepath.Join(dir, file))))
		must(t, err)
		must(t, compiler.AddResource(base+name, document))
	}
	schema, err := compiler.Compile(base + "bom-1.6.schema.json")
	must(t, err)
	return schema
}
