package pace

import "time"

const (
	// maxTurn bounds one grant, as time at the full rate, and so any burst.
	maxTurn = 100 * time.Millisecond
	// round is how long it should take for every contender to have a turn.
	round = time.Second
	// A grant below worthwhile messages costs more in syncs than it moves, so in
	// a crowd the round grows instead, up to half of horizon.
	worthwhile = 16
	// horizon is how far ahead turns are booked. Later comers are told busy.
	horizon = 30 * time.Second
)

// A Meter spaces out grants of messages so that they stay within a rate, first
// come first served. It is not for concurrent use.
type Meter struct {
	// Contenders is how many are asking for grants now. The caller keeps it.
	Contenders int

	rate float64
	free time.Time // when the grants so far are paid for
}

// NewMeter returns a meter for a positive number of messages a second.
func NewMeter(rate float64) *Meter { return &Meter{rate: rate} }

// Share returns the most messages that one grant should have: at least one.
func (m *Meter) Share() int {
	each := m.rate / float64(max(m.Contenders, 1))
	share := max(each*round.Seconds(), min(worthwhile, each*horizon.Seconds()/2))
	return int(max(1, min(share, m.rate*maxTurn.Seconds(), 1<<30)))
}

// Book reserves a turn for n messages, and returns how long it is until then.
// If that is too long it reserves nothing, and returns when to ask again.
func (m *Meter) Book(now time.Time, n int) (wait time.Duration, ok bool) {
	if m.free.After(now) {
		wait = m.free.Sub(now)
	}
	if wait > horizon {
		return wait - horizon*3/4, false
	}
	const year = 365 * 24 * 60 * 60 // keeps an absurd rate from overflowing
	m.free = now.Add(wait + time.Duration(min(float64(n)/m.rate, year)*float64(time.Second)))
	return wait, true
}

// Idle reports whether a new meter would do the same as m.
func (m *Meter) Idle(now time.Time) bool { return m.Contenders == 0 && !m.free.After(now) }
