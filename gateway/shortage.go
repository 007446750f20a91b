package gateway

import (
	"runtime"
	"sync"
	"time"
)

const (
	// A probe is a timer of probeAfter. With a core to spare it runs within lateAfter of
	// its time, also where timers count in whole milliseconds.
	probeAfter = 5 * time.Millisecond
	lateAfter  = 2 * time.Millisecond
	// The share of late probes is an average over about probeMemory of them, and is
	// forgotten after staleProbes without one.
	probeMemory = 128
	staleProbes = time.Second
	// A shortage begins when fewLate of the probes are late, and is full at manyLate.
	fewLate  = 0.02
	manyLate = 0.06
)

// A shortage measures how short of CPU the process is, by how often a goroutine has
// to wait for a core. The cores may be busy with this process or with another.
// It probes only when it is asked, so an idle gateway pays nothing.
type shortage struct {
	mu      sync.Mutex
	probing bool
	probed  time.Time
	late    float64 // the share of recent probes
}

// level returns from 0, with CPU to spare, up to 1.
func (s *shortage) level() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.probing {
		if time.Since(s.probed) > staleProbes {
			s.late = 0
		}
		s.probing = true
		due := time.Now().Add(probeAfter)
		time.AfterFunc(probeAfter, func() {
			runtime.Gosched() // a timer's goroutine goes ahead of those that wait
			s.note(time.Since(due))
		})
	}
	return min(max((s.late-fewLate)/(manyLate-fewLate), 0), 1)
}

// note takes the result of a probe.
func (s *shortage) note(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probing, s.probed = false, time.Now()
	s.late -= s.late / probeMemory
	if delay > lateAfter {
		s.late += 1.0 / probeMemory
	}
}
