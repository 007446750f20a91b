package link

import (
	"cmp"
	"time"
)

const (
	// minTurn stands in for the round trip on paths so short that scheduling, not
	// distance, decides how long credit takes to come back.
	minTurn = 500 * time.Microsecond
	// maxGuess bounds a round trip that is inferred from turns. Slower ones are the
	// pace of an application, whose window would take growth that it cannot use.
	maxGuess = 250 * time.Millisecond
)

// A window is the receiving half of a stream's flow control. At all times
// size = allowed + what is buffered + consumed. A window that shrinks by more
// than was read writes off credit which the peer still has: consumed is then
// negative, and nothing is granted until reading has made up for it.
type window struct {
	base     int // the size that needs no budget
	size     int
	allowed  int // what the peer may still send
	consumed int // read by the application, and not yet granted again

	overdraft int // what is paid for of the bytes that are buffered beyond size

	recent int // bytes that arrived since the last look for idleness
	burst  int // bytes that arrived since the stream was last idle, up to maxWindow
	resume int // the size to go straight to when a new or idle stream picks up speed

	// A turn is the time that the application takes to read one whole window.
	// It is a round trip, and the time that the window spends in queues.
	turnStart time.Time
	turnBytes int
	quickest  time.Duration // turn on this carrier, since the size was last base
	shrank    bool          // this turn may need no new credit, and so no round trip

	seen   int // the link's count of arrived bytes, after this stream's last
	others int // bytes that arrived for other streams in this turn
}

// newWindow lets a stream that is opened in a crowd catch up after one fast turn,
// since the crowd may well be idle.
func newWindow(base, arrived int, now time.Time) window {
	return window{base: base, size: base, allowed: base, resume: 2 * baseWindow, turnStart: now, seen: arrived}
}

func (w *window) grown() int { return w.size - w.base }

func (w *window) buffered() int { return w.size - w.allowed - w.consumed }

func (w *window) writtenOff() int { return max(-w.consumed, 0) }

// receive notes n bytes, which bring the link's count to arrived.
func (w *window) receive(n, arrived int) {
	w.allowed -= n
	w.recent += n
	w.burst = min(w.burst+n, maxWindow)
	w.others += arrived - n - w.seen
	w.seen = arrived
}

// consume notes that n bytes were read, and reports whether a grant or a change
// of size is due.
func (w *window) consume(n int) bool {
	w.consumed += n
	w.turnBytes += n
	return w.consumed >= w.size/4 || w.consumed < 0 && w.turnBytes >= w.size
}

// wantedChange says how much the window should grow or shrink, once in a turn.
func (w *window) wantedChange(now time.Time, rtt time.Duration) int {
	if w.turnBytes < w.size {
		return 0
	}
	turn, conversation := now.Sub(w.turnStart), w.others > 0 && w.others < w.size/8
	w.turnStart, w.turnBytes, w.others = now, 0, 0
	if w.writtenOff() == 0 && (w.size == w.base || turn < w.quickest && !w.shrank) {
		w.quickest = turn
	}
	change := w.changeForSpeed(turn, w.roundTrip(rtt))
	if conversation {
		change = min(change, w.changeForConversation(turn))
	}
	change = min(max(change, -w.grown()), maxWindow-w.size)
	w.shrank = change < 0
	return change
}

// roundTrip returns the link's measure, or a guess if it has no pings.
func (w *window) roundTrip(measured time.Duration) time.Duration {
	return cmp.Or(measured, min(3*w.quickest/4, maxGuess))
}

// idle is asked every two round trips, in which a stream at full speed receives
// its window at least once. A backlog means a slow reader, not an idle sender.
func (w *window) idle() bool {
	idle := w.recent < w.size/10 && w.buffered() < w.base
	if w.recent = 0; idle {
		w.resume, w.burst = min(w.size, w.burst), 0
	}
	return idle
}

// changeForSpeed doubles a window that turns over within three round trips, since
// it is what limits the stream: credit takes one, and a lost packet holds it up for
// more than another. A window that takes seven times as long only holds memory.
func (w *window) changeForSpeed(turn, rtt time.Duration) int {
	switch fast := 3 * max(rtt, minTurn); {
	case turn < fast:
		change := max(w.size, w.resume-w.size)
		w.resume = 0
		return change
	case turn > 7*fast:
		return -w.size / 4
	}
	return 0
}

// changeForConversation keeps queues short while other streams send a little,
// as requests and keystrokes do: they wait behind whatever the window holds
// beyond a round trip's worth. On the shortest paths the base is worth more.
func (w *window) changeForConversation(turn time.Duration) int {
	switch {
	case turn > 2*w.quickest, w.quickest < 2*minTurn:
		return -w.size / 4
	case turn < 3*w.quickest/2:
		return w.size / 4
	}
	return 0
}

// grant applies a change of size and returns the credit to send.
func (w *window) grant(change int) int {
	credit := max(w.consumed+change, 0)
	w.size += change
	w.allowed += credit
	w.consumed += change - credit
	return credit
}

// refund notes that the peer has given up n bytes of its credit.
func (w *window) refund(n int) {
	w.allowed -= n
	w.consumed += n
}
