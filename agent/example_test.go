package agent_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/gateway"
)

// An agent enrols and reports to a gateway, which here runs in the same process.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "holdfast")
	check(err)
	defer os.RemoveAll(dir)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(gateway.Init(ctx, dir+"/gateway", ln.Addr().String()))
	g, err := gateway.Open(gateway.Config{Dir: dir + "/gateway"})
	check(err)
	defer g.Close()
	go func() { check(g.Serve(ln)) }()
	reports := make(chan holdfast.Message, 1)
	check(g.Handle("inventory", func(_ context.Context, m holdfast.Message) error {
		reports <- m
		return nil
	}))
	token, err := g.Token(ctx, gateway.Invitation{Agent: "acme-01"})
	check(err)

	a, err := agent.Open(agent.Config{Dir: dir + "/agent", Token: token})
	check(err)
	defer a.Close()
	_, err = a.Send(ctx, holdfast.Message{Topic: "inventory", Body: []byte("3 disks")})
	check(err)

	m := <-reports
	fmt.Printf("%s: %s\n", m.Agent, m.Body)
	// Output: acme-01: 3 disks
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
