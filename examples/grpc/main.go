// Grpc is a plain mutual-TLS gRPC client and server that gain edges from the
// packages edgedial and tlsgate alone, with no agent and no gateway.
//
//	grpc -ca ca.pem -cert server.pem -key server.key -listen :8443 -edges 203.0.113.0/24
//	grpc -ca ca.pem -cert client.pem -key client.key -dial api.example.com:443
//
// An edge is any TCP forwarder to the server, with or without a PROXY header.
// The name has an A or AAAA record for each.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
)

func main() {
	ca := flag.String("ca", "ca.pem", "the `file` of the CA that signed both sides")
	cert := flag.String("cert", "cert.pem", "this side's certificate `file`")
	key := flag.String("key", "key.pem", "this side's key `file`")
	listen := flag.String("listen", ":8443", "the server's `address`")
	var edges netip.Prefix
	flag.TextVar(&edges, "edges", netip.MustParsePrefix("127.0.0.0/8"), "the `network` that edges come from")
	name := flag.String("dial", "", "be the client of this `host:port`")
	flag.Parse()

	cfg, err := mutualTLS(*ca, *cert, *key)
	if err != nil {
		log.Fatal(err)
	}
	if *name != "" {
		log.Fatal(runClient(*name, cfg))
	}
	log.Fatal(runServer(*listen, edges, cfg))
}

// mutualTLS returns a configuration that suits either side.
func mutualTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", caFile)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		NextProtos:   []string{"h2"},
	}, nil
}
