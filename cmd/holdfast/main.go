// Command holdfast runs gateways, edges and agents, and administers them.
package main

import (
	"os"

	"github.com/holdfast/holdfast/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
