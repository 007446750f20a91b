package program

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// watch closes exited when child has. Its status stays with the kernel until reap is
// called, so a successor can still collect it.
func watch(child *os.Process) (exited <-chan struct{}, reap func() (*os.ProcessState, error)) {
	done, pid := make(chan struct{}), child.Pid
	go func() {
		defer close(done)
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		}
	}()
	return done, child.Wait
}
