package shell

import (
	"runtime"
	"syscall"
	"testing"
)

// Otherwise a SIGTERM just before a reload's exec would leave the successor running.
func TestASignalThatIsOnItsWayIsNotLostWhenSignalsAreReleased(t *testing.T) {
	runtime.LockOSThread() // a thread's signal to itself is caught before the call returns
	defer runtime.UnlockOSThread()
	for range 100 {
		ctx, release := untilSignal(t.Context())
		if err := syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if release(); ctx.Err() == nil {
			t.Fatal("the signal was lost")
		}
	}
}
