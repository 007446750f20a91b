// Command tlsgate-grpc is a plain gRPC server behind tlsgate. Its health service
// tells each client, in the response's metadata, what is known about it.
//
//	go run ./examples/tlsgate-grpc -cert cert.pem -key key.pem
//	grpcurl -insecure -v 127.0.0.1:8443 grpc.health.v1.Health/Check
package main

import (
	"context"
	"crypto/tls"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"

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

func serve(ln net.Listener, cert tls.Certificate, proxies netip.Prefix) error {
	gate := tlsgate.New(ln, tlsgate.Config{
		TLS:    &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2"}},
		Policy: tlsgate.PolicyByPrefix([]netip.Prefix{proxies}, tlsgate.HeaderOptional, tlsgate.Direct),
		Logger: slog.Default(),
	})
	server := grpc.NewServer(grpc.Creds(finishedTLS{insecure.NewCredentials()}))
	healthpb.RegisterHealthServer(server, health{})
	reflection.Register(server)
	return server.Serve(gate)
}

// finishedTLS tells gRPC of the handshake that the gate has done. A server needs
// it only if its handlers read TLS state, such as the client's certificate.
type finishedTLS struct {
	credentials.TransportCredentials
}

func (finishedTLS) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, credentials.TLSInfo{
		State:          conn.(*tls.Conn).ConnectionState(),
		CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity},
	}, nil
}

type health struct {
	healthpb.UnimplementedHealthServer
}

func (health) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	caller, _ := peer.FromContext(ctx)
	client, _ := holdfast.PeerOf(caller.Addr)
	known := metadata.Pairs(
		"measured", client.Measured.String(),
		"ja4", client.JA4,
		"tls", tls.VersionName(caller.AuthInfo.(credentials.TLSInfo).State.Version),
	)
	if client.Claimed.IsValid() {
		known.Set("claimed", client.Claimed.String())
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, grpc.SetHeader(ctx, known)
}
