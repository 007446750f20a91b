package link

import "runtime"

// interjections spots, in one direction of a carrier, the small frames that come
// amid another stream's transfer. Somebody is likely to be waiting for those.
type interjections struct {
	transfer uint64 // the stream that last had a bulky frame, until it is interrupted
}

// spot is told of every DATA frame.
func (i *interjections) spot(stream uint64, f *frame) bool {
	switch {
	case f.bulky():
		i.transfer = stream
	case i.transfer != 0 && i.transfer != stream:
		i.transfer = 0
		return true
	}
	return false
}

// yield lets the goroutines run that a loop has woken or started. A loop that
// always has work would keep them waiting, and could start them by the thousand
// ahead of those of other links.
func yield() { runtime.Gosched() }
