package link

import (
	"io"
	"sync"
)

const (
	// A TLS record starts with a type, a version and a length of two bytes.
	recordHeader = 5
	lengthOffset = 3

	// readAhead is the most that one system call brings. It is asked for when
	// over bulkRecord bytes of a record are still to come.
	readAhead  = 2 * maxBatch
	bulkRecord = 8 << 10
)

var aheadPool = sync.Pool{New: func() any { return new([readAhead]byte) }}

// A recordReader ends each read at the end of a TLS record. crypto/tls keeps its
// input buffer for the life of a connection, and doubles it unless it is empty
// between records: to 40 KiB for every agent that ever made a transfer. What
// lies beyond the record waits in a buffer that idle connections give back.
//
// It passes on any bytes unchanged, whether or not they are TLS.
type recordReader struct {
	from io.Reader

	header int // how many bytes of the current record's header have been read
	body   int // how many of its body have not

	ahead  *[readAhead]byte // nil when unread is empty
	unread []byte
	err    error // comes after unread
}

func (r *recordReader) Read(p []byte) (int, error) {
	if r.ahead == nil {
		if r.body <= bulkRecord {
			return r.readInPlace(p)
		}
		r.ahead, _ = aheadPool.Get().(*[readAhead]byte)
		n, err := r.from.Read(r.ahead[:])
		r.unread, r.err = r.ahead[:n], err
	}
	n := copy(p, r.unread[:r.advance(r.unread[:min(len(p), len(r.unread))])])
	if r.unread = r.unread[n:]; len(r.unread) > 0 {
		return n, nil
	}
	aheadPool.Put(r.ahead)
	r.ahead, r.unread = nil, nil
	return n, r.err
}

// readInPlace needs no buffer to wait with.
func (r *recordReader) readInPlace(p []byte) (int, error) {
	n, err := r.from.Read(p[:min(len(p), readAhead)])
	record := r.advance(p[:n])
	if record == n {
		return n, err
	}
	r.ahead, _ = aheadPool.Get().(*[readAhead]byte)
	r.unread, r.err = r.ahead[:copy(r.ahead[:], p[record:n])], err
	return record, nil
}

// advance moves over as much of b as belongs to the current record.
func (r *recordReader) advance(b []byte) (n int) {
	for ; r.header < recordHeader; r.header, n = r.header+1, n+1 {
		if n == len(b) {
			return n
		}
		if r.header >= lengthOffset {
			r.body = r.body<<8 | int(b[n])
		}
	}
	body := min(r.body, len(b)-n)
	if r.body -= body; r.body == 0 {
		r.header = 0
	}
	return n + body
}
