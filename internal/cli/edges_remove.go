package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/store"
)

type edgesRemoveCmd struct {
	shell.DirFlag
	Name string `arg:"" help:"The edge's name."`
}

func (c *edgesRemoveCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	err = in.RemoveEdge(ctx, c.Name)
	if errors.Is(err, store.ErrNotFound) {
		return shell.Hint(err, "see: holdfast edges list --dir %s", shellWord(c.Dir))
	}
	if err != nil {
		return usageIfInvalid(err)
	}
	announceEdges(ctx, c.Dir)
	fmt.Fprintf(env.Stderr, "Removed edge %s. Take its addresses out of DNS, and stop it.\n", c.Name)
	left, err := in.Edges(ctx)
	if err == nil && len(left) == 0 {
		fmt.Fprintln(env.Stderr, "warning: with no edge registered, the gateway answers connections from any address")
	}
	return err
}
