package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/test/rig"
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

func cpuSeconds(tb testing.TB, pid int) float64 { return cpuTime(tb, pid).Seconds() }

// familyCPU returns the seconds that a process has used with its children, living and dead.
func familyCPU(tb testing.TB, pid int) (seconds float64) {
	tb.Helper()
	const ticksPerSecond = 100
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	must(tb, err)
	for _, path := range paths {
		text, _ := os.ReadFile(path) // it may have ended
		// These are the fields of proc_pid_stat(5) from the third on.
		fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
		if len(fields) == 0 || fields[1] != strconv.Itoa(pid) && path != fmt.Sprintf("/proc/%d/stat", pid) {
			continue
		}
		for _, field := range fields[11:15] {
			ticks, err := strconv.ParseFloat(field, 64)
			must(tb, err)
			seconds += ticks / ticksPerSecond
		}
	}
	return seconds
}

// resetPeak makes [peakRSS] begin again.
func resetPeak(tb testing.TB, pid int) {
	tb.Helper()
	must(tb, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0))
}

// eachOf measures the daemons that are running.
func eachOf(tb testing.TB, daemons []*rig.Daemon, measure func(testing.TB, int) float64) (values []float64) {
	for _, d := range daemons {
		if d.Running() {
			values = append(values, measure(tb, d.Pid()))
		}
	}
	return values
}

func sumOver(tb testing.TB, daemons []*rig.Daemon, measure func(testing.TB, int) float64) (sum float64) {
	for _, value := range eachOf(tb, daemons, measure) {
		sum += value
	}
	return sum
}
