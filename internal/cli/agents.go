package cli

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/store"
)

type agentsCmd struct {
	List   agentsListCmd   `cmd:"" help:"List the enrolled agents."`
	Show   agentsShowCmd   `cmd:"" help:"Show one agent, with its recent moves."`
	Renew  agentsRenewCmd  `cmd:"" help:"Have an agent replace its key ahead of time."`
	Revoke agentsRevokeCmd `cmd:"" help:"Shut an agent out, and cancel its unused tokens."`
}

const gatewayStopped = "warning: the gateway is not running"

func offlineAgent(a store.Agent) gateway.AgentStatus {
	return gateway.AgentStatus{Name: a.Name, Tenant: a.Tenant, Enrolled: a.Enrolled, Revoked: a.Revoked, Renewed: a.Renewed, Copied: a.Flagged(time.Now())}
}

func agentState(a gateway.AgentStatus) string {
	switch {
	case !a.Revoked.IsZero():
		return "revoked"
	case a.Copied:
		a.Copied = false
		return agentState(a) + ", copied"
	case a.Online:
		return "online"
	case a.Reason != "":
		return fmt.Sprintf("offline (%s)", a.Reason)
	}
	return "offline"
}

// explainAgent dresses up an error from a command on one agent, which may be nil.
func explainAgent(err error, dir string) error {
	if holdfast.ReasonOf(err) == holdfast.UnknownAgent {
		return shell.Hint(err, "see: holdfast agents list --dir %s", shell.Word(dir))
	}
	return usageIfInvalid(err)
}
