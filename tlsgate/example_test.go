package tlsgate_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/tlsgate"
)

func Example() {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	edges := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	ln := tlsgate.New(tcp, tlsgate.Config{
		TLS:    serverTLS(),
		Policy: tlsgate.PolicyByPrefix(edges, tlsgate.HeaderOptional, tlsgate.Refuse),
	})
	defer ln.Close()

	// An edge names its client, and then passes on that client's TLS.
	viaEdge, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		panic(err)
	}
	defer viaEdge.Close()
	fmt.Fprint(viaEdge, "PROXY TCP4 203.0.113.7 198.51.100.1 5000 443\r\n")
	if err := tls.Client(viaEdge, clientTLS()).Handshake(); err != nil {
		panic(err)
	}

	conn, err := ln.Accept()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	peer, _ := holdfast.PeerOf(conn.RemoteAddr())
	fmt.Println(peer.Claimed, "through", peer.Measured.Addr(), "to", peer.SNI)
	// Output: 203.0.113.7:5000 through 127.0.0.1 to gateway.example
}
