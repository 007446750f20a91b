// Command sbom prints a CycloneDX bill of materials for one of Holdfast's binaries.
// It lists what the linker recorded there, and so only what that binary contains.
//
//	sbom -version v1.2.0 -time SECONDS BINARY
package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"flag"
	"fmt"
	"log"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
)

func main() {
	version := flag.String("version", "", "the release's version")
	seconds := flag.Int64("time", 0, "the release's Unix time")
	flag.Parse()
	log.SetFlags(0)

	bom, err := describe(flag.Arg(0), *version, time.Unix(*seconds, 0))
	if err == nil {
		// Scanners are slow to take up the newest version of the format.
		err = cdx.NewBOMEncoder(os.Stdout, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
	}
	if err != nil {
		log.Fatalf("sbom: %v", err)
	}
}

// describe gives the same result for the same arguments, serial number included.
func describe(file, version string, released time.Time) (*cdx.BOM, error) {
	binary, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", file, err)
	}

	goVersion, _, _ := strings.Cut(strings.TrimPrefix(info.GoVersion, "go"), " ") // experiments follow
	libraries := []cdx.Component{module("stdlib", goVersion)}
	for _, dep := range info.Deps {
		if dep.Replace != nil {
			dep = dep.Replace
		}
		library := module(dep.Path, dep.Version)
		library.Properties = &[]cdx.Property{{Name: "go:sum", Value: dep.Sum}}
		libraries = append(libraries, library)
	}
	var refs []string
	for _, library := range libraries {
		refs = append(refs, library.BOMRef)
	}

	var settings []cdx.Property
	for _, s := range info.Settings {
		settings = append(settings, cdx.Property{Name: "go:build:" + s.Key, Value: s.Value})
	}
	sum := sha256.Sum256(binary)
	program := module(info.Main.Path, version)
	program.Type, program.Name = cdx.ComponentTypeApplication, path.Base(info.Path)
	program.Licenses = &cdx.Licenses{{License: &cdx.License{ID: "Apache-2.0"}}}
	program.Hashes = &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: hex.EncodeToString(sum[:])}}
	program.Properties = &settings

	bom := cdx.NewBOM()
	bom.SerialNumber = uuid.NewSHA1(uuid.Nil, sum[:]).URN()
	bom.Metadata = &cdx.Metadata{Timestamp: released.UTC().Format(time.RFC3339), Component: &program}
	bom.Components = &libraries
	bom.Dependencies = &[]cdx.Dependency{{Ref: program.BOMRef, Dependencies: &refs}}
	return bom, nil
}

func module(name, version string) cdx.Component {
	purl := "pkg:golang/" + name + "@" + url.QueryEscape(version)
	return cdx.Component{BOMRef: purl, PackageURL: purl, Type: cdx.ComponentTypeLibrary, Name: name, Version: version}
}
