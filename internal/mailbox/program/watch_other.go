//go:build !linux

package program

import (
	"os"
	"sync"
)

// watch closes exited when child has. Reap waits for that.
func watch(child *os.Process) (exited <-chan struct{}, reap func() (*os.ProcessState, error)) {
	done, reap := make(chan struct{}), sync.OnceValues(child.Wait)
	go func() {
		defer close(done)
		_, _ = reap() // which gives the same again
	}()
	return done, reap
}
