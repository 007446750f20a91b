//go:build unix

package program

import (
	"os"
	"os/exec"
	"syscall"
)

// confine gives the program a process group, so that stopping it stops what it
// started.
func confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
}

// askToStop fails only if the group is empty.
func askToStop(child *os.Process) { _ = syscall.Kill(-child.Pid, syscall.SIGTERM) }

func kill(child *os.Process) {
	_ = syscall.Kill(-child.Pid, syscall.SIGKILL)
	_ = child.Kill() // in case it has left its group
}
