package main

import (
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/holdfast/holdfast/internal/rig"
)

func TestTheHandlerSeesAClientBehindHAProxy(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // of its certificate
	lender.Close()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- serve(ln, lender.TLS.Certificates[0], netip.MustParsePrefix("127.0.0.1/32")) }()
	defer func() {
		ln.Close()
		if err := <-served; !errors.Is(err, net.ErrClosed) {
			t.Errorf("the server ended with %v", err)
		}
	}()
	edge := rig.FreeAddr(t)
	rig.HAProxy(t, edge, ln.Addr().String()).Start().WaitPort(edge)

	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	conn, err := grpc.NewClient(edge, grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var (
		known metadata.MD
		own   peer.Peer
	)
	if _, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&known), grpc.Peer(&own)); err != nil {
		t.Fatal(err)
	}
	get := func(key string) string { return strings.Join(known[key], ",") }
	if get("claimed") != own.LocalAddr.String() || get("measured") == get("claimed") || !strings.HasPrefix(get("measured"), "127.0.0.1:") ||
		!strings.HasPrefix(get("ja4"), "t13i") || get("tls") != "TLS 1.3" {
		t.Errorf("a client at %v was told %v", own.LocalAddr, known)
	}
}
