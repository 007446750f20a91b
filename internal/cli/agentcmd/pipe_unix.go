//go:build linux || darwin

package agentcmd

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// No event says that a pipe has become empty, so awaitRead looks: soon for a quick
// reader, and seldom for one that is busy.
const (
	firstLook = 10 * time.Microsecond
	lastLook  = 20 * time.Millisecond
)

// awaitRead returns nil once the reader of a pipe or socket has taken all that was
// written, and [syscall.EPIPE] if it has left without.
func awaitRead(ctx context.Context, f *os.File, mode os.FileMode) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	for pause := firstLook; ; pause = min(pause+pause/2, lastLook) {
		stopped := ctx.Err() // first, so that what was read by then counts
		var taken bool
		if failure := raw.Control(func(fd uintptr) { taken, err = look(int(fd), mode, pause) }); failure != nil {
			return failure
		}
		if taken || err != nil && !errors.Is(err, syscall.EINTR) {
			return err
		}
		if stopped != nil {
			return stopped
		}
	}
}
