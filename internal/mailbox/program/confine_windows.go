package program

import (
	"os"
	"os/exec"
)

func confine(*exec.Cmd) {}

// Windows has no signal that asks a program to stop, so it alone is killed.
func askToStop(child *os.Process) { kill(child) }
func kill(child *os.Process)      { _ = child.Kill() } // it may have exited
