// Package agentcmd holds the commands for an agent's host. They are a package
// apart so that holdfast-agent links no gateway, edge or metrics code.
package agentcmd

import "github.com/holdfast/holdfast/internal/cli/shell"

// Commands are shared by holdfast and holdfast-agent.
type Commands struct {
	Agent   agentCmd   `cmd:"" help:"Run the agent."`
	Status  statusCmd  `cmd:"" help:"Show how the agent is connected."`
	Version versionCmd `cmd:"" help:"Print the version."`
}

// Main runs the command line args and returns the exit status.
func Main(args []string) int {
	return shell.Main("holdfast-agent", "Keeps this host connected to its control plane.", new(Commands), args)
}
