package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/store"
)

type edgesListCmd struct {
	shell.DirFlag
	shell.JSONFlag
}

type listedEdge struct {
	store.Edge
	State      string `json:"state"`
	InRotation bool   `json:"in_rotation"`
	Detail     string `json:"detail"`
}

func (c *edgesListCmd) Run(ctx context.Context, env *shell.Env) error {
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	edges, err := in.Edges(ctx)
	if err != nil {
		return err
	}
	list := make([]listedEdge, len(edges))
	for i, edge := range edges {
		list[i] = listedEdge{Edge: edge, State: "no_data", InRotation: true, Detail: "the gateway does not monitor edges"}
	}
	if c.JSON {
		return shell.PrintJSON(env, list)
	}
	if len(list) == 0 {
		fmt.Fprintf(env.Stderr, "No edge is registered. Add one with: holdfast edges add --dir %s NAME IP:%s\n", shellWord(c.Dir), in.Port())
		return nil
	}

	rows := [][]string{{"NAME", "ADDRESSES", "SOURCES", "ROUTES", "SITE", "STATE", "DETAIL"}}
	for _, e := range list {
		rows = append(rows, []string{e.Name, commaList(e.Addresses), commaList(e.Sources), strings.Join(e.Routes, ","), e.Site, e.State, e.Detail})
	}
	return shell.PrintTable(env, rows)
}

func commaList[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return strings.Join(texts, ",")
}
