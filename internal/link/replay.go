package link

import "github.com/holdfast/holdfast/internal/wire"

// A replayLog keeps every counted frame from the moment it has its place in
// the order until the peer acknowledges it. A position is a count of frames.
type replayLog struct {
	frames queue
	acked  uint64  // the position of frames.head
	cursor *frame  // the next to write on the current carrier, or nil
	sent   uint64  // the position of cursor
	memory *Budget // pays for what exceeds baseLog
}

func (r *replayLog) end() uint64 { return r.acked + uint64(r.frames.len) }

func overBase(size int) int { return max(size-baseLog, 0) }

// reserve makes room for f, unless the log is full. It must then be appended.
func (r *replayLog) reserve(f *frame) bool {
	before, after := r.frames.size, r.frames.size+cap(f.b)
	return after <= maxLog && r.memory.take(overBase(before), overBase(after)-overBase(before))
}

func (r *replayLog) append(f *frame) {
	r.frames.push(f)
	if r.cursor == nil {
		r.cursor = f
	}
}

// next lends out the frame at the cursor, which the caller releases.
func (r *replayLog) next() *frame {
	f := r.cursor
	f.refs++
	r.cursor = f.next
	r.sent++
	return f
}

// ack frees the frames before position, which must have been sent.
func (r *replayLog) ack(position uint64) error { return r.free(position, r.sent) }

// rewind frees the frames before position, and starts over with the rest.
func (r *replayLog) rewind(position uint64) error {
	if err := r.free(position, r.end()); err != nil {
		return err
	}
	r.cursor, r.sent = r.frames.head, position
	return nil
}

func (r *replayLog) free(position, limit uint64) error {
	if position < r.acked || position > limit {
		return wire.Violation("impossible position %d: it must be from %d to %d", position, r.acked, limit)
	}
	held := overBase(r.frames.size)
	for ; r.acked < position; r.acked++ {
		r.frames.pop().release()
	}
	r.memory.give(held - overBase(r.frames.size))
	return nil
}

func (r *replayLog) clear() {
	r.memory.give(overBase(r.frames.size))
	r.frames.clear()
	r.cursor = nil
}
