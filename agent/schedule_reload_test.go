package agent

import (
	"testing"
	"time"
)

// A gateway's reload costs its whole fleet their carriers at one moment.
func TestBusyAgentsComeBackFirstAndIdleOnesAreSpreadOut(t *testing.T) {
	const fleet, parts = 3000, 10
	now := time.Now()
	var arrivals [parts]int
	for range fleet {
		s := newSchedule()
		s.lost(now)
		busy, idle := s.next(true).Sub(now), s.next(false).Sub(now)
		if busy != 0 || idle < 0 || idle >= idleStagger {
			t.Fatalf("a busy agent waits %v, and an idle one %v", busy, idle)
		}
		arrivals[idle*parts/idleStagger]++
	}
	for _, n := range arrivals {
		if n > 2*fleet/parts {
			t.Fatalf("idle agents come back in crowds: %v", arrivals)
		}
	}
}
