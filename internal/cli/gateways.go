package cli

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/store"
)

type gatewaysCmd struct {
	shell.DirFlag
	shell.JSONFlag
}

func (c *gatewaysCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	if !in.Store().Shared() {
		return shell.Hint(fmt.Errorf("%s uses SQLite, and so has one gateway", c.Dir),
			"for several, move it to PostgreSQL: holdfast db move --dir %s --db postgres://…", shell.Word(c.Dir))
	}
	members, err := in.Store().Members(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return shell.PrintJSON(env, append([]store.Member{}, members...))
	case len(members) == 0:
		fmt.Fprintln(env.Stderr, "No gateway is running.")
		return nil
	}
	rows := [][]string{{"PEER ADDRESS", "VERSION", "STARTED", "LEASE"}}
	for _, m := range members {
		lease := ""
		if m.Leads {
			lease = "DNS and alerts"
		}
		rows = append(rows, []string{m.Address, m.Software, shell.Ago(m.Joined), lease})
	}
	return shell.PrintTable(env, rows)
}
