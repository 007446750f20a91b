package link

import "time"

// minTurn stands in for the round trip on paths so short that scheduling, not
// distance, decides how long credit takes to come back.
const minTurn = 500 * time.Microsecond

// A window is the receiving half of a stream's flow control. At all times
// size = allowed + what is buffered + consumed.
type window struct {
	size     int
	allowed  int // what the peer may still send
	consumed int // read by the application, and not yet granted again

	// A turn is the time that the application takes to read one whole window.
	turnStart time.Time
	turnBytes int
}

// consume notes that n bytes were read, and reports whether a grant is due.
func (w *window) consume(n int) bool {
	w.consumed += n
	w.turnBytes += n
	return w.consumed >= w.size/4
}

// wantedChange says how much the window should grow or shrink. One that turns
// over within two round trips is what limits the stream. One that takes ten
// times as long only holds memory, and queues data ahead of other streams.
func (w *window) wantedChange(now time.Time, rtt time.Duration) int {
	if w.turnBytes < w.size {
		return 0
	}
	turn, fast := now.Sub(w.turnStart), 2*max(rtt, minTurn)
	w.turnStart, w.turnBytes = now, 0
	switch {
	case turn < fast:
		return min(w.size, maxWindow-w.size)
	case turn > 10*fast:
		return -min(w.size/4, w.size-baseWindow)
	}
	return 0
}

// grant applies a change of size and returns the credit to send.
func (w *window) grant(change int) int {
	credit := w.consumed + change
	w.size += change
	w.allowed += credit
	w.consumed = 0
	return credit
}
