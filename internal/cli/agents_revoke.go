package cli

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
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
		return explainAgent(err, c.Dir)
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
