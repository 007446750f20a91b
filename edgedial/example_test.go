package edgedial_test

import (
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/holdfast/holdfast/edgedial"
)

func ExampleDialer_DialContext() {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	name := server.Listener.Addr().String() // in real use, a name with a record for each edge
	tlsConfig := &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}

	edges, err := edgedial.New(edgedial.Config{Name: name, TLS: tlsConfig})
	if err != nil {
		log.Print(err)
		return
	}
	defer edges.Close()
	client := &http.Client{Transport: &http.Transport{DialContext: edges.DialContext, TLSClientConfig: tlsConfig}}

	resp, err := client.Get("https://" + name)
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}
