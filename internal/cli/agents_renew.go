package cli

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
)

type agentsRenewCmd struct {
	shell.DirFlag
	Agent string `arg:"" help:"The agent's name."`
}

func (c *agentsRenewCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := in.AskRenewal(ctx, c.Agent); err != nil {
		return explainAgent(err, c.Dir)
	}
	announceIdentities(ctx, c.Dir)
	_, err = fmt.Fprintf(env.Stdout, "%s will get a new key as soon as it is connected.\n", c.Agent)
	return err
}
