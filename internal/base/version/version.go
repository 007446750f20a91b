// Package version reports which build of Holdfast is running.
package version

import (
	"runtime/debug"
	"sync"
)

const module = "github.com/holdfast/holdfast"

// release is set by the linker in "make dist", whose binaries must not depend
// on the state of a git checkout.
var release string

// String returns the version of the Holdfast module in this program, whether
// it is the main module or a dependency, or "devel" if none was recorded.
func String() string { return find() }

var find = sync.OnceValue(func() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
})
