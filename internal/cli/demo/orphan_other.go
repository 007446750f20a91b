//go:build !linux

package demo

import "os/exec"

// dieWithParent does nothing here: the system has no such option.
func dieWithParent(*exec.Cmd) {}
