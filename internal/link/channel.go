package link

import (
	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/wire"
)

// outlives reports whether the link waits for another carrier, having lost one for
// that cause. The cause is nil in a link that has just been restored.
func (l *Link) outlives(cause error) bool {
	return !l.local || l.cfg.Channel && (l.cfg.Side == AgentSide || cause == nil || l.awaitsSuccessor(cause))
}

// awaitsSuccessor reports whether why is what [Carrier.promiseSuccessor] says.
func (l *Link) awaitsSuccessor(why error) bool {
	return l.cfg.PeerReloads && holdfast.ReasonOf(why) == holdfast.Moved
}

// promiseSuccessor ends a channel's carrier, and asks the peer to wait for another.
func (c *Carrier) promiseSuccessor() {
	why := &holdfast.Error{Reason: holdfast.Moved, Detail: "the daemon is being reloaded"}
	c.farewell = carrierFrame(wire.TypeGoAway, wire.Marshal(wire.FailureOf(why)))
	c.wake()
	wait := linger
	if len(c.link.streams) > 0 {
		wait = maxStall // a peer that meets our reset first ends them
	}
	c.retire(ErrHandedOver, wait)
}

// Attached reports whether both sides have committed to the carrier, also after it has ended.
func (c *Carrier) Attached() bool {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	return c.attached
}
