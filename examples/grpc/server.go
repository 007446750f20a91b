package main

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/tlsgate"
)

// runServer offers gRPC's health service to whoever comes through the edges.
func runServer(addr string, edges netip.Prefix, cfg *tls.Config) error {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	ln := tlsgate.New(tcp, tlsgate.Config{
		TLS:    cfg,
		Policy: tlsgate.PolicyByPrefix([]netip.Prefix{edges}, tlsgate.HeaderOptional, tlsgate.Refuse),
	})
	server := grpc.NewServer(
		grpc.Creds(handshaken{credentials.NewTLS(cfg)}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		grpc.UnaryInterceptor(logCaller),
	)
	healthpb.RegisterHealthServer(server, health.NewServer())
	return server.Serve(ln)
}

// handshaken tells gRPC the outcome of the handshake that tlsgate has made.
type handshaken struct {
	credentials.TransportCredentials
}

func (handshaken) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, credentials.TLSInfo{
		State:          conn.(*tls.Conn).ConnectionState(),
		CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity},
	}, nil
}

func logCaller(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	caller, _ := peer.FromContext(ctx)
	cert := caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0]
	path, _ := holdfast.PeerOf(caller.Addr)
	log.Printf("call from %s, claimed %v, measured %v", cert.Subject.CommonName, path.Claimed, path.Measured)
	return handle(ctx, req)
}
