package agent

import "math/rand/v2"

// A run is how a process describes itself in HELLO, so that the gateway can
// tell a restart from a second host with the same key.
type run struct {
	id        uint64
	returning bool // it has had a link
}

func newRun() run { return run{id: rand.Uint64()} }

// displaced takes a new ID, since the other process may be a snapshot of this
// one's memory.
func (r *run) displaced() { *r = run{id: rand.Uint64(), returning: true} }
