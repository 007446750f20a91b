package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/cli/shell"
)

type edgesListCmd struct {
	shell.DirFlag
	shell.JSONFlag
}

func (c *edgesListCmd) Run(ctx context.Context, env *shell.Env) error {
	s, err := edgeSnapshot(ctx, c.Dir)
	if err != nil {
		return err
	}
	list := s.Edges
	for i, e := range list {
		list[i].History = e.History[max(0, len(e.History)-1):] // the rest is for charts
	}
	if c.JSON {
		return shell.PrintJSON(env, list)
	}
	if len(list) == 0 {
		fmt.Fprintf(env.Stderr, "No edge is registered. Add one with: holdfast edges add --dir %s NAME IP:PORT\n", shell.Word(c.Dir))
		return nil
	}

	rows := [][]string{{"NAME", "ADDRESSES", "SOURCES", "ROUTES", "SITE", "STATE", "IN ROTATION", "AGENTS", "DETAIL"}}
	for _, e := range list {
		inRotation := "no"
		if e.InRotation {
			inRotation = "yes"
		}
		for _, r := range e.Reach {
			if r.Advice != "" {
				e.Detail += "; " + strings.TrimPrefix(r.Tenant+": ", ": ") + r.Advice
			}
		}
		rows = append(rows, []string{
			e.Name, commaList(e.Addresses), commaList(e.Sources), strings.Join(e.Routes, ","), e.Site,
			string(e.State), inRotation, strconv.Itoa(e.Agents), e.Detail,
		})
	}
	return shell.PrintTable(env, rows)
}
