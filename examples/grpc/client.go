package main

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"

	"github.com/holdfast/holdfast/edgedial"
)

// runClient calls the server once a second, for ever.
func runClient(name string, cfg *tls.Config) error {
	edges, err := edgedial.New(edgedial.Config{Name: name, TLS: cfg})
	if err != nil {
		return err
	}
	defer edges.Close()

	// With passthrough, gRPC leaves the name to the dialer.
	conn, err := grpc.NewClient("passthrough:///"+name,
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return edges.DialContext(ctx, "tcp", addr)
		}),
		grpc.WithTransportCredentials(credentials.NewTLS(cfg)),
		// An edge is chosen at each dial. Between dials only gRPC can notice that
		// it has gone silent, and 10 seconds is the least that gRPC allows.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}),
	)
	if err != nil {
		return err
	}
	defer conn.Close()

	for client := healthpb.NewHealthClient(conn); ; time.Sleep(time.Second) {
		var edge peer.Peer
		reply, err := client.Check(context.Background(), &healthpb.HealthCheckRequest{}, grpc.Peer(&edge))
		if err != nil {
			log.Print(err)
			continue
		}
		log.Printf("%v through %v", reply.GetStatus(), edge.Addr)
	}
}
