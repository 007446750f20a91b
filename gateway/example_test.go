package gateway_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/gateway"
)

// A token invites an agent, which is unknown until it has used it.
func ExampleGateway_Token() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "gateway")
	check(err)
	defer os.RemoveAll(dir)
	check(gateway.Init(ctx, dir, "agents.example.com:443"))
	g, err := gateway.Open(gateway.Config{Dir: dir})
	check(err)
	defer g.Close()

	token, err := g.Token(ctx, gateway.Invitation{Agent: "acme-01", Tenant: "acme"})
	check(err)
	_, err = g.Agent(ctx, "acme-01")
	fmt.Println(token[:4], holdfast.ReasonOf(err))
	// Output: hf1_ unknown_agent
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
