package handover

import (
	"context"
	"testing"
)

func TestADaemonThatIsToldToStopDuringAReloadHasNoSuccessor(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	p, err := Start(ctx, "", nil)
	must(t, err)
	p.next.Executable = "/nonexistent"
	p.freeze()
	must(t, p.Exec(stop))
}
