package link

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/holdfast/holdfast"
)

// Ping asks the carrier to prove itself now, because something suggests that
// its path has changed.
func (l *Link) Ping() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.carrier; c != nil && c.attached {
		c.pulse.traffic()
		c.ping()
		c.watch()
	}
}

// Answers pings the peer, and reports whether it is still there. It is not if the
// link has no carrier, or the carrier stays silent. Other bytes prove nothing, since
// they may have outlived their sender, but the answer may be queued behind them, so
// Answers waits while they come. It fails only if ctx ends first.
func (l *Link) Answers(ctx context.Context) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := l.carrier; c != nil; c = l.carrier {
		pongs := c.pongs
		c.ping()
		silentAt := func() time.Time {
			patience := max(minAnswerWait, 2*l.rtt)
			if c.pulse.heard.After(c.pingAt) {
				return c.pulse.heard.Add(patience)
			}
			return c.pingAt.Add(patience)
		}
		wait, cancel := context.WithDeadline(ctx, silentAt())
		l.await(wait, &l.drained, func() bool { return c.pongs > pongs || c.err != nil })
		cancel()
		switch {
		case c.pongs > pongs:
			return true, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		case c.err == nil && !time.Now().Before(silentAt()):
			return false, nil
		}
	}
	return false, nil
}

// Heard returns when bytes last arrived on the carrier, also after it has ended.
func (c *Carrier) Heard() time.Time {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	return c.pulse.heard
}

func (c *Carrier) ping() {
	if c.pingAt.IsZero() {
		c.pingAt, c.sendPing = time.Now(), true
		c.wake()
	}
}

// onPing leaves it to its caller to have the pong written.
func (c *Carrier) onPing(payload []byte) {
	c.link.rtt = time.Duration(binary.BigEndian.Uint32(payload)) * time.Microsecond
	c.sendPong = true
}

func (c *Carrier) onPong() {
	if c.pingAt.IsZero() {
		return
	}
	now := time.Now()
	// Queues only ever add to a round trip, so a lower sample is believed at
	// once and a higher one slowly.
	sample, l := now.Sub(c.pingAt), c.link
	l.rtt = min(sample, l.rtt+l.rtt/8+time.Microsecond)
	c.pingAt, c.pongAt = time.Time{}, now
	c.pongs++
	c.pulse.pong()
	l.drained.Broadcast()
}

// listen comes before each read beneath TLS. If that is for the rest of a frame, which
// may be slow to come, the part that has arrived is acknowledged soon.
func (c *Carrier) listen() {
	if !c.midFrame {
		return
	}
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.err == nil {
		c.ackSoon()
	}
}

// hear notes bytes that arrived beneath TLS.
func (c *Carrier) hear() {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	c.hearLocked()
}

func (c *Carrier) hearLocked() {
	if c.err != nil {
		return
	}
	c.pulse.hear(time.Now())
	c.midFrame = true
	if c.overdue {
		c.overdue = false
		c.link.changed()
		c.watch()
	}
}

func (c *Carrier) ackSoon() {
	if !c.ackPending {
		c.ackPending = true
		c.arm(&c.ackTimer, ackDelay, (*Carrier).onAckTimer)
	}
}

// onAckTimer acknowledges even a frame that has only begun to arrive, by
// repeating the position. That tells the sender that its path is slow, not dead.
func (c *Carrier) onAckTimer() {
	c.ackPending = false
	if c.attached && (c.midFrame || c.acked < c.link.received) {
		c.sendAck = true
		c.wake()
	}
}

// watch brings the liveness timer forward if need be. It never moves it back,
// which would cost a timer operation for every frame.
func (c *Carrier) watch() {
	l := c.link
	if l.local || c.err != nil {
		return
	}
	now := time.Now()
	next := c.pulse.heard.Add(c.pulse.maxSilence)
	if l.cfg.Side == AgentSide {
		c.pulse.setOwed(now, !c.attached || !c.pingAt.IsZero() || l.log.sent > l.log.acked)
		if due := c.pulse.due(); !c.overdue && due.Before(next) {
			next = due
		}
	}
	if c.watchAt.IsZero() || next.Before(c.watchAt) {
		c.watchAt = next
		c.arm(&c.watchTimer, next.Sub(now), (*Carrier).onWatchTimer)
	}
}

// watchAfresh moves the liveness timer back too.
func (c *Carrier) watchAfresh() {
	c.watchAt = time.Time{}
	c.watch()
}

func (c *Carrier) onWatchTimer() {
	now := time.Now()
	switch {
	case now.Sub(c.pulse.heard) >= c.pulse.maxSilence:
		c.fail(&holdfast.Error{Reason: holdfast.Silent, Detail: "nothing arrived for " + c.pulse.maxSilence.String()})
	case c.link.cfg.Side != AgentSide, now.Before(c.pulse.due()):
	case c.pulse.owed():
		c.overdue = true
		c.link.changed()
	default:
		c.ping()
	}
	c.watchAfresh()
}
