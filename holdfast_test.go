package holdfast_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/holdfast/holdfast"
)

func TestPeerTravelsInItsAddressWhichPrintsTheMeasuredOne(t *testing.T) {
	want := holdfast.Peer{
		Agent:    "acme-01",
		Claimed:  netip.MustParseAddrPort("203.0.113.9:4000"),
		Measured: netip.MustParseAddrPort("198.51.100.1:5000"),
	}
	addr := want.Addr()
	if got, ok := holdfast.PeerOf(addr); !ok || got != want {
		t.Errorf("PeerOf = %+v, %v; want %+v", got, ok, want)
	}
	if addr.String() != "198.51.100.1:5000" {
		t.Errorf("the address prints as %s", addr)
	}
	for _, other := range []net.Addr{nil, &net.TCPAddr{}} {
		if _, ok := holdfast.PeerOf(other); ok {
			t.Errorf("PeerOf(%#v) found a peer", other)
		}
	}
}

func TestErrorKeepsItsReasonAndCauseThroughWrapping(t *testing.T) {
	err := fmt.Errorf("read: %w", &holdfast.Error{Reason: holdfast.LinkLost, Err: io.ErrUnexpectedEOF})
	if got := holdfast.ReasonOf(err); got != holdfast.LinkLost {
		t.Errorf("ReasonOf = %q", got)
	}
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Error("the cause is lost")
	}
	if want := "read: link lost: unexpected EOF"; err.Error() != want {
		t.Errorf("text = %q, want %q", err, want)
	}
	if got := holdfast.ReasonOf(io.EOF); got != "" {
		t.Errorf("a plain error has the reason %q", got)
	}
}
