package gateway

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestATenantsStreamsArePacedOnlyBesideAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ss := newShares()
		flood := func() (wait time.Duration) {
			for range 2 * ss.tenants["acme"].opens.Burst {
				wait = ss.opened("acme")
			}
			return wait
		}
		ss.join("acme")
		if wait := flood(); wait > 0 {
			t.Errorf("alone, it waits for %v", wait)
		}
		_, leave := ss.join("globex")
		if wait := flood(); wait < tenantOpenBurst/2 || wait > tenantOpenBurst+openGap {
			t.Errorf("beside another, it waits for %v", wait)
		}
		if wait := ss.opened("globex"); wait > 0 {
			t.Errorf("the other waits for %v", wait)
		}
		if leave(); flood() > 0 {
			t.Error("it still waits when the other has left")
		}
	})
}

func TestOnlyATenantThatMovesWithoutEndIsHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fleet = 500
		ss := newShares()
		for range fleet {
			ss.join("acme")
		}
		move := func(times int) time.Duration {
			for range times {
				ss.moved("acme")
			}
			return ss.moveWait("acme")
		}
		if wait := move(9 * fleet); wait > 0 {
			t.Errorf("alone, it waits for %v", wait)
		}
		ss.join("globex")
		for range 9 {
			if wait := move(fleet); wait > 0 {
				t.Fatalf("after an edge has failed, it waits for %v", wait)
			}
			time.Sleep(moveEvery)
		}
		if wait, others := move(9*fleet), ss.moveWait("globex"); wait != moveDelay || others > 0 {
			t.Errorf("in a flood it waits for %v, and the other for %v", wait, others)
		}
	})
}
