//go:build !linux && !darwin && !windows

package agentcmd

import (
	"context"
	"os"
)

// awaitRead cannot tell here what a reader has taken, so what is written counts as read.
func awaitRead(context.Context, *os.File, os.FileMode) error { return nil }
