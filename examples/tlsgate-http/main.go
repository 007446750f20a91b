// Command tlsgate-http is a plain net/http server behind tlsgate. It tells each
// client what is known about it, over HTTP/1.1 or HTTP/2.
//
//	go run ./examples/tlsgate-http -cert cert.pem -key key.pem
//	curl --insecure --haproxy-protocol https://127.0.0.1:8443
package main

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/tlsgate"
)

func main() {
	var proxies netip.Prefix
	flag.TextVar(&proxies, "proxies", netip.MustParsePrefix("127.0.0.0/8"), "`network` that may send PROXY headers")
	listen := flag.String("listen", "127.0.0.1:8443", "`address` to listen on")
	certFile := flag.String("cert", "cert.pem", "certificate `file`")
	keyFile := flag.String("key", "key.pem", "private key `file`")
	flag.Parse()

	cert, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		log.Fatal(err)
	}
	ln, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(serve(ln, cert, proxies))
}

type peerKey struct{}

func serve(ln net.Listener, cert tls.Certificate, proxies netip.Prefix) error {
	gate := tlsgate.New(ln, tlsgate.Config{
		TLS:    &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}},
		Policy: tlsgate.PolicyByPrefix([]netip.Prefix{proxies}, tlsgate.HeaderOptional, tlsgate.Direct),
		Logger: slog.Default(),
	})
	server := &http.Server{
		Handler:           http.HandlerFunc(describe),
		ReadHeaderTimeout: 10 * time.Second,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			peer, _ := holdfast.PeerOf(conn.RemoteAddr())
			return context.WithValue(ctx, peerKey{}, peer)
		},
	}
	return server.Serve(gate) // not ServeTLS: the gate has done the handshake
}

func describe(w http.ResponseWriter, r *http.Request) {
	peer := r.Context().Value(peerKey{}).(holdfast.Peer)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "protocol", r.Proto, "over", tls.VersionName(r.TLS.Version))
	if peer.Claimed.IsValid() {
		fmt.Fprintln(w, "claimed ", peer.Claimed)
	}
	fmt.Fprintln(w, "measured", peer.Measured)
	fmt.Fprintln(w, "ja4     ", peer.JA4)
}
