// Command holdfast-agent has only the commands that an agent's host needs.
package main

import (
	"os"

	"github.com/holdfast/holdfast/internal/cli/agentcmd"
)

func main() { os.Exit(agentcmd.Main(os.Args[1:])) }
