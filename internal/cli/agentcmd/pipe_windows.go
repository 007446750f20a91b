package agentcmd

import (
	"context"
	"os"
)

// awaitRead returns nil once the reader of a pipe has taken all that was written,
// which is what flushing a pipe waits for.
func awaitRead(ctx context.Context, f *os.File, _ os.FileMode) error {
	flushed := make(chan error, 1)
	go func() { flushed <- f.Sync() }() // it cannot be interrupted, so it may end only with the process
	select {
	case err := <-flushed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
