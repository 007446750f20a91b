// Package tlsgate is a TLS listener for servers that sit behind TCP proxies or
// face the open internet.
//
//	ln := tlsgate.New(tcpListener, tlsgate.Config{
//		TLS:    tlsConfig,
//		Policy: tlsgate.PolicyByPrefix(edges, tlsgate.HeaderOptional, tlsgate.Refuse),
//	})
//	err := server.Serve(ln) // net/http, gRPC or your own loop
//
// Accept returns only connections whose handshake has finished. Pass their
// RemoteAddr to [holdfast.PeerOf] for the address that a PROXY header claimed,
// the address that was measured, and the client's TLS fingerprints.
//
// # Slow and hostile clients
//
// A handshake holds one of a few slots only while it computes, never while it
// waits for its peer, so a client that goes silent at any point delays nobody.
// Slots go to addresses in turn. The number of unfinished connections is bounded
// too: beyond it, the address that has the most loses its oldest.
//
// # Probes
//
// A client that offers only the ALPN protocol "holdfast-probe/1", as edges and
// package edgedial do, is timing the path. It gets a handshake with the server's
// certificate, needs none of its own, and is then closed. The certificate comes
// from the usual fields and callbacks of the tls.Config, to which the probe
// appears to offer NextProtos. Only a [Policy] turns a probe away: after an
// error from GetConfigForClient, the outer configuration answers it.
package tlsgate
