package cli

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/control"
)

type agentsRevokeCmd struct {
	shell.DirFlag
	Agent string `arg:"" help:"The agent's name."`
}

func (c *agentsRevokeCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	done, err := in.Revoke(ctx, c.Agent)
	if err != nil {
		return hintAgent(usageIfInvalid(err), c.Dir)
	}
	announceIdentities(ctx, c.Dir)

	if done.Agent {
		fmt.Fprintf(env.Stdout, "Revoked %s. A new token can enrol it again.\n", c.Agent)
	} else if done.Tokens == 0 {
		fmt.Fprintf(env.Stdout, "%s is revoked already.\n", c.Agent)
	}
	if done.Tokens > 0 {
		fmt.Fprintf(env.Stdout, "Cancelled %s for %s.\n", counted(done.Tokens, "unused token"), c.Agent)
	}
	return nil
}

// announceIdentities has a running gateway act on a change to agents or CAs
// now. If that fails, it does so by itself within a second.
func announceIdentities(ctx context.Context, dir string) {
	_, _ = control.Call[control.None](ctx, dir, control.CatchUp, control.None{})
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
