package link

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"
)

// A trickle returns what it has in pieces of random sizes.
type trickle struct {
	io.Reader
	rand *rand.Rand
}

func (t trickle) Read(p []byte) (int, error) { return t.Reader.Read(p[:1+t.rand.IntN(len(p))]) }

func TestNoReadCrossesTheEndOfARecord(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 0))
		var sent []byte
		var ends []int
		for range 40 {
			body := r.IntN(1 << r.IntN(15))
			sent = binary.BigEndian.AppendUint16(append(sent, 23, 3, 3), uint16(body))
			sent = append(sent, bytes.Repeat([]byte{byte(r.Uint32())}, body)...)
			ends = append(ends, len(sent))
		}

		records := recordReader{from: trickle{iotest.DataErrReader(bytes.NewReader(sent)), r}}
		var got []byte
		for err := error(nil); err == nil; {
			var n int
			buf := make([]byte, 1+r.IntN(1<<r.IntN(17)))
			n, err = records.Read(buf)
			if next, _ := slices.BinarySearch(ends, len(got)+1); n > 0 && len(got)+n > ends[next] {
				t.Fatalf("seed %d: a read of %d bytes at %d crosses %d", seed, n, len(got), ends[next])
			}
			got = append(got, buf[:n]...)
		}
		if !bytes.Equal(got, sent) || records.ahead != nil {
			t.Fatalf("seed %d: read %d bytes of %d, or other bytes, or kept a buffer", seed, len(got), len(sent))
		}
	}
}
