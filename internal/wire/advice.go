package wire

import "net/netip"

//go:generate protoc --go_out=../.. --go_opt=paths=source_relative -I../.. internal/wire/advice.proto

// MaxListed is the most addresses in each list of an [Advice] or a [Sightings].
// Two such lists fit in a frame.
const MaxListed = 128

// List encodes the first [MaxListed] addresses.
func List(addrs []netip.AddrPort) (list []string) {
	for _, addr := range addrs[:min(len(addrs), MaxListed)] {
		list = append(list, addr.String())
	}
	return list
}

// ParseList decodes the first [MaxListed] entries, and skips those that are not
// an "ip:port", as later versions may send.
func ParseList(list []string) (addrs []netip.AddrPort) {
	for _, text := range list[:min(len(list), MaxListed)] {
		if addr, err := netip.ParseAddrPort(text); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
