package link

import (
	"encoding/binary"
	"sync"

	"github.com/holdfast/holdfast/internal/wire"
)

// A frame is a pooled buffer. Outbound it holds a whole encoded frame, and
// inbound a payload. Once it is queued, the link's mutex guards it.
type frame struct {
	b    []byte
	next *frame
	// refs counts the queue that holds the frame and the batches being written
	// from it. A fenced carrier may still be writing what has been acknowledged.
	refs  int
	class int
}

// Sizes are a factor of four apart, so a keystroke does not pin 16 KiB.
var (
	frameSizes = [...]int{64, 256, 1 << 10, 4 << 10, wire.MaxFrame}
	framePools [len(frameSizes)]sync.Pool
)

// newFrame returns an empty frame with room for size bytes.
func newFrame(size int) *frame {
	class := 0
	for frameSizes[class] < size {
		class++
	}
	f, ok := framePools[class].Get().(*frame)
	if !ok {
		f = &frame{b: make([]byte, 0, frameSizes[class]), class: class}
	}
	f.refs = 1
	return f
}

func (f *frame) release() {
	if f.refs--; f.refs == 0 {
		f.b, f.next = f.b[:0], nil
		framePools[f.class].Put(f)
	}
}

func carrierFrame(t wire.Type, payload []byte) *frame {
	f := newFrame(wire.HeaderSize + len(payload))
	f.b = append(f.b, byte(t), 0, 0, 0)
	f.extend(payload)
	return f
}

func streamFrame(t wire.Type, id uint64, payload []byte) *frame {
	f := newFrame(wire.StreamHeaderSize + len(payload))
	f.b = binary.BigEndian.AppendUint64(append(f.b, byte(t), 0, 0, 0), id)
	f.extend(payload)
	return f
}

// extend adds as much of p to an outbound frame's payload as fits.
func (f *frame) extend(p []byte) int {
	n := min(len(p), f.room())
	f.b = append(f.b, p[:n]...)
	wire.Header{Type: wire.Type(f.b[0]), Length: len(f.b) - wire.HeaderSize}.Put(f.b)
	return n
}

func (f *frame) room() int { return cap(f.b) - len(f.b) }

// bulky reports whether f is of the largest class, as a transfer's frames are.
func (f *frame) bulky() bool { return f.class == len(frameSizes)-1 }

// A queue is a list of frames that owns no memory when it is empty.
type queue struct {
	head, tail *frame
	len        int
	size       int // of the buffers, not of their contents
}

func (q *queue) push(f *frame) {
	if q.tail == nil {
		q.head = f
	} else {
		q.tail.next = f
	}
	q.tail = f
	q.len++
	q.size += cap(f.b)
}

func (q *queue) pop() *frame {
	f := q.head
	if q.head, f.next = f.next, nil; q.head == nil {
		q.tail = nil
	}
	q.len--
	q.size -= cap(f.b)
	return f
}

func (q *queue) clear() {
	for q.head != nil {
		q.pop().release()
	}
}
