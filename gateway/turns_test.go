package gateway

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// starve makes the gateway as short of CPU as it can be. A bubble's own probes are never late.
func starve(ss *shares) {
	for range probeMemory {
		ss.cpu.note(2 * lateAfter)
	}
}

// crowd returns the wait of the last of that many streams that come at once.
func crowd(ss *shares, tenant string, streams int) (wait time.Duration) {
	for range streams {
		wait = ss.streamTurn(tenant)
	}
	return wait
}

func TestTenantsTakeTurnsOnlyBesideAnActiveOneAndShortOfCPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ss := newShares()
		wantFree := func(when string) {
			t.Helper()
			streamWait := crowd(ss, "acme", 1e5)
			if n, wait := ss.batchTurn("acme", 1024); n != 1024 || wait > 0 || streamWait > 0 {
				t.Errorf("%s, streams wait for %v, and %d of 1024 messages for %v", when, streamWait, n, wait)
			}
		}
		acme, _ := ss.join("acme")
		acme.active()
		starve(ss)
		wantFree("alone")
		globex, _ := ss.join("globex")
		wantFree("beside an idle tenant")
		globex.active()
		time.Sleep(activeFor)
		acme.active()
		starve(ss)
		wantFree("beside one that has gone quiet")

		globex.active()
		for range minMovers {
			ss.moved("acme")
		}
		if wait := ss.moveWait("acme"); wait > 0 {
			t.Errorf("a fleet that only moves waits for %v", wait)
		}
		streamWait := crowd(ss, "acme", 1e5)
		if wait := ss.moveWait("acme"); wait != moveDelay {
			t.Errorf("in a flood, a move waits for %v", wait)
		}
		if n, wait := ss.batchTurn("acme", 1024); n != scarceBatch || wait != maxTurnWait || streamWait != maxTurnWait {
			t.Errorf("in a flood, streams wait for %v, and %d of 1024 messages for %v", streamWait, n, wait)
		}
		if n, wait := ss.batchTurn("globex", 1); n != 1 || wait > 0 || ss.streamTurn("globex") > 0 {
			t.Errorf("the other tenant waits: %d messages for %v", n, wait)
		}

		for range 5 * probeMemory {
			ss.streamTurn("acme")
			time.Sleep(2 * probeAfter)
		}
		wantFree("once the probes are on time")
		ss.cpu.note(time.Second)
		wantFree("after a single stall")
		starve(ss)
		time.Sleep(2 * staleProbes)
		wantFree("long after a shortage")
	})
}

func TestTurnsAreEvenlySpaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ss := newShares()
		ss.join("acme")
		globex, _ := ss.join("globex")
		globex.active()
		starve(ss)
		gap := streamCost * scarceShare / time.Duration(runtime.GOMAXPROCS(0))
		for i := range 100 {
			if got, want := ss.streamTurn("acme"), max(time.Duration(i)*gap-turnCredit, 0); got != want {
				t.Fatalf("stream %d waits for %v, want %v", i, got, want)
			}
		}
	})
}
