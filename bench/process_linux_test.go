package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime returns what all threads of a process have used, in the kernel too.
func cpuTime(tb testing.TB, pid int) time.Duration {
	tb.Helper()
	// This is clock_getcpuclockid(3). /proc counts only in steps of 10 ms.
	const schedClock = 2
	var used unix.Timespec
	must(tb, unix.ClockGettime(^int32(pid)<<3|schedClock, &used))
	return time.Duration(used.Nano())
}

// rss returns the resident bytes of a process. The figure in /proc/PID/status
// is an estimate, and this one is not.
func rss(tb testing.TB, pid int) float64 { return procBytes(tb, pid, "smaps_rollup", "Rss") }

func peakRSS(tb testing.TB, pid int) float64 { return procBytes(tb, pid, "status", "VmHWM") }

func procBytes(tb testing.TB, pid int, file, name string) float64 {
	tb.Helper()
	var kib float64
	_, err := fmt.Sscan(field(tb, fmt.Sprintf("/proc/%d/%s", pid, file), name+":"), &kib)
	must(tb, err)
	return kib * 1024
}

func descriptors(tb testing.TB, pid int) float64 {
	tb.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	must(tb, err)
	return float64(len(open))
}
