package link

import (
	"crypto/cipher"
	"crypto/tls"
	"encoding/binary"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/wire"
)

// Types of TLS record.
const alertRecord, handshakeRecord, dataRecord = 21, 22, 23

// seal returns conn's next record, which may be one that crypto/tls would never send.
func seal(conn *tls.Conn, kind byte, body ...byte) []byte {
	out := reflect.ValueOf(conn).Elem().FieldByName("out")
	aead, _ := (*(*any)(out.FieldByName("cipher").Addr().UnsafePointer())).(cipher.AEAD)
	seq := (*[8]byte)(out.FieldByName("seq").Addr().UnsafePointer())[:]
	header := binary.BigEndian.AppendUint16([]byte{dataRecord, 3, 3}, uint16(len(body)+1+aead.Overhead()))
	sealed := aead.Seal(nil, seq, append(slices.Clip(body), kind), header)
	binary.BigEndian.PutUint64(seq, binary.BigEndian.Uint64(seq)+1)
	return append(header, sealed...)
}

func TestThePollerTakesOneRecordOfAnEndlessMessage(t *testing.T) {
	t.Parallel()
	a := parkBareAgent(t)
	var records []byte
	for _, b := range append([]byte{24, 0, 0xff, 0xff}, make([]byte, 500)...) { // a key update of 64 KiB
		records = append(records, seal(a.peer, handshakeRecord, b)...)
	}
	a.link.mu.Lock()
	defer a.link.mu.Unlock()
	must(t, errOf(a.peer.NetConn().Write(records)))
	for a.answerPing() {
		runtime.Gosched() // they have yet to arrive
	}
	if taken := reflect.ValueOf(a.conn).Elem().FieldByName("hand").FieldByName("buf").Len(); taken > 1 {
		t.Errorf("it took %d records while all other carriers waited", taken)
	}
}

func TestAParkedCarrierFindsAPingBehindRecordsThatTLSIgnores(t *testing.T) {
	t.Parallel()
	a := parkBareAgent(t)
	const warning, userCanceled = 1, 90
	records := slices.Concat(seal(a.peer, dataRecord), seal(a.peer, alertRecord, warning, userCanceled), seal(a.peer, dataRecord, pingFrame...))
	must(t, errOf(a.peer.NetConn().Write(records)))
	a.skipTo(wire.TypePong)
}

func TestThePollerWaitsForNoLink(t *testing.T) {
	t.Parallel()
	var poller sock.Poller
	busy, other := parkBareAgentIn(t, &poller), parkBareAgentIn(t, &poller)
	func() {
		busy.link.mu.Lock()
		defer busy.link.mu.Unlock()
		for range 3 {
			must(t, errOf(busy.peer.Write(pingFrame)))
			other.ping()
		}
	}()
	busy.skipTo(wire.TypePong)
}

func TestAPeerThatReadsNoPongsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	var poller sock.Poller
	deaf, other := parkBareAgentIn(t, &poller), parkBareAgentIn(t, &poller)
	for watch := deaf.watching(); deaf.watching() == watch; other.ping() {
		deaf.link.mu.Lock()
		for full := false; !full && deaf.parked == watch; {
			full = errOf(watch.Write(make([]byte, 1<<10))) != nil // in place of the pongs of a long time
		}
		deaf.link.mu.Unlock()
		_, _ = deaf.peer.Write(pingFrame) // it may have been reset
	}
	other.ping()
}
