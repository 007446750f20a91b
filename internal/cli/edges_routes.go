package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/monitor"
)

type edgesRoutesCmd struct {
	shell.DirFlag
	shell.JSONFlag
}

func (c *edgesRoutesCmd) Run(ctx context.Context, env *shell.Env) error {
	s, err := edgeSnapshot(ctx, c.Dir)
	if err != nil {
		return err
	}
	if c.JSON {
		return shell.PrintJSON(env, s.Routes)
	}
	rows := [][]string{{"ROUTE", "ROTATION", "DNS", "PUBLISHED BY", "NOTE"}}
	for _, r := range s.Routes {
		rows = append(rows, routeRow(r))
	}
	return shell.PrintTable(env, rows)
}

func routeRow(r monitor.Route) []string {
	dns, publisher, trouble := "", "hand", ""
	if r.DNS != nil {
		dns, trouble = commaList(r.DNS.Addresses), r.DNS.Failure
	}
	if p := r.Publication; p != nil {
		if publisher = p.Provider; p.DryRun {
			publisher += " (dry run)"
		}
		if len(p.Damped) > 0 {
			trouble = fmt.Sprintf("holding back %s for flapping", commaList(p.Damped))
		}
		trouble = cmp.Or(p.Failure, trouble)
	}
	return []string{r.Name, commaList(r.Rotation), dns, publisher, cmp.Or(r.Warning, trouble, r.Advice)}
}
