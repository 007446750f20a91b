package wire

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestTheLongestAdviceFitsInAFrame(t *testing.T) {
	longest := netip.MustParseAddrPort("[2001:db8f:ffff:ffff:ffff:ffff:ffff:ffff]:65535")
	list := List(slices.Repeat([]netip.AddrPort{longest}, 2*MaxListed))
	if size := HeaderSize + len(Marshal(&Advice{Leave: list, Last: list, TtlMs: 1 << 31, LeaveAfterMs: 1 << 31})); size > MaxFrame {
		t.Errorf("it takes %d bytes", size)
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("192.0.2.1:443 [2001:db8::1]:443 example.com:443")
	f.Fuzz(func(t *testing.T, text string) {
		addrs := ParseList(strings.Fields(text))
		if again := ParseList(List(addrs)); len(addrs) > MaxListed || !slices.Equal(again, addrs) {
			t.Errorf("%v became %v", addrs, again)
		}
	})
}
