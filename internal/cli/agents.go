package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/control"
	"github.com/holdfast/holdfast/internal/store"
)

type agentsCmd struct {
	List   agentsListCmd   `cmd:"" help:"List the enrolled agents."`
	Show   agentsShowCmd   `cmd:"" help:"Show one agent, with its recent moves."`
	Renew  agentsRenewCmd  `cmd:"" help:"Have an agent replace its key ahead of time."`
	Revoke agentsRevokeCmd `cmd:"" help:"Shut an agent out, and cancel its unused tokens."`
}

type agentsListCmd struct {
	shell.DirFlag
	shell.JSONFlag
}

func (c *agentsListCmd) Run(ctx context.Context, env *shell.Env) error {
	agents, err := c.agents(ctx, env)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return shell.PrintJSON(env, append([]gateway.AgentStatus{}, agents...))
	case len(agents) == 0:
		fmt.Fprintf(env.Stderr, "No agent has enrolled. Invite one with: holdfast token --dir %s AGENT\n", shellWord(c.Dir))
		return nil
	}
	rows := [][]string{{"NAME", "TENANT", "STATE", "SINCE", "EDGE", "CLAIMED", "MEASURED", "JA4"}}
	for _, a := range agents {
		rows = append(rows, []string{
			a.Name, a.Tenant, agentState(a), shell.Ago(a.Since),
			shell.Addr(a.Edge), shell.Addr(a.Claimed), shell.Addr(a.Measured), a.JA4,
		})
	}
	return shell.PrintTable(env, rows)
}

func (c *agentsListCmd) agents(ctx context.Context, env *shell.Env) ([]gateway.AgentStatus, error) {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	agents, err := control.Call[[]gateway.AgentStatus](ctx, c.Dir, control.Agents, control.None{})
	if !errors.Is(err, control.ErrNotRunning) {
		return agents, err
	}
	fmt.Fprintln(env.Stderr, gatewayStopped)
	enrolled, err := in.Agents(ctx)
	for _, a := range enrolled {
		agents = append(agents, offlineAgent(a))
	}
	return agents, err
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

type agentsShowCmd struct {
	shell.DirFlag
	Agent string `arg:"" help:"The agent's name."`
	shell.JSONFlag
}

func (c *agentsShowCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	enrolled, err := in.Agent(ctx, c.Agent)
	if err != nil {
		return hintAgent(usageIfInvalid(err), c.Dir)
	}
	a, err := control.Call[gateway.AgentStatus](ctx, c.Dir, control.Agent, c.Agent)
	stopped := errors.Is(err, control.ErrNotRunning)
	if stopped {
		fmt.Fprintln(env.Stderr, gatewayStopped)
		a = offlineAgent(enrolled)
	} else if err != nil {
		return err
	}
	if c.JSON {
		return shell.PrintJSON(env, a)
	}

	rows := [][]string{
		{"agent", a.Name}, {"tenant", a.Tenant}, {"enrolled", shell.Ago(a.Enrolled)}, {"key renewed", shell.Ago(a.Renewed)},
		{"state", agentState(a)}, {"since", shell.Ago(a.Since)}, {"version", a.Version},
		{"edge", shell.Addr(a.Edge)}, {"claimed", shell.Addr(a.Claimed)}, {"measured", shell.Addr(a.Measured)},
		{"sni", a.SNI}, {"ja3", a.JA3}, {"ja4", a.JA4}, {"streams", strconv.Itoa(a.Streams)},
	}
	if a.Online {
		rows = append(rows, []string{"handshake", shell.Span(a.Handshake)}, []string{"round trip", shell.Span(a.RTT)})
	}
	rows = append(rows, diagnose(a, !stopped).rows()...)
	for _, m := range a.Moves {
		rows = append(rows, []string{"carrier", fmt.Sprintf("%s through %s (%s)", shell.Ago(m.Time), shell.Addr(m.Edge), cmp.Or(m.Reason, "started"))})
	}
	return shell.PrintTable(env, rows)
}
