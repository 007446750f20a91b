package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/store"
)

type edgesSetCmd struct {
	shell.DirFlag
	Name        string            `arg:"" help:"The edge's name."`
	Addresses   []string          `arg:"" optional:"" name:"ip:port" help:"Its new public addresses."`
	Source      []netip.Addr      `placeholder:"IP" help:"Replace the addresses that the gateway sees it come from."`
	Route       []string          `placeholder:"HOST" help:"Replace the hosts that it serves."`
	Site        *string           `placeholder:"NAME" help:"Where it is, or \"\" for nowhere in particular."`
	Verifier    *bool             `negatable:"" help:"Whether it is a trusted witness of the other edges."`
	ProxyHeader store.ProxyHeader `placeholder:"MODE" help:"Whether it sends a PROXY header: optional, required or off."`
}

func (c *edgesSetCmd) Run(ctx context.Context, env *shell.Env) error {
	addresses, err := parseEdgeAddresses(c.Addresses)
	if err != nil {
		return shell.Usage(err)
	}
	if len(addresses)+len(c.Source)+len(c.Route)+len(c.ProxyHeader) == 0 && c.Site == nil && c.Verifier == nil {
		return shell.Usage(shell.Hint(errors.New("nothing to change"), "see holdfast edges set --help"))
	}
	in, err := openInstallation(ctx, c.Dir)
	if err != nil {
		return err
	}
	defer in.Close()
	edge, err := in.ChangeEdge(ctx, c.Name, func(e *store.Edge) { c.change(e, addresses) })
	if err != nil {
		return explainEdge(err, c.Dir)
	}
	announceEdges(ctx, c.Dir)
	fmt.Fprintf(env.Stderr, "Changed edge %s.\n", c.Name)
	if len(addresses)+len(c.Source) > 0 {
		fmt.Fprintf(env.Stderr, "The gateway expects it from %s. If you use \"holdfast firewall\", apply it again.\n", commaList(edge.Sources))
	}
	return nil
}

func (c *edgesSetCmd) change(e *store.Edge, addresses []netip.AddrPort) {
	if len(addresses) > 0 {
		// Sources that were only its addresses follow them.
		if slices.EqualFunc(e.Sources, slices.CompactFunc(e.Addresses, sameHost), func(s netip.Addr, a netip.AddrPort) bool { return s == a.Addr() }) {
			e.Sources = nil
		}
		e.Addresses = addresses
	}
	if len(c.Source) > 0 {
		e.Sources = c.Source
	}
	if len(c.Route) > 0 {
		e.Routes = c.Route
	}
	if c.Site != nil {
		e.Site = *c.Site
	}
	if c.Verifier != nil {
		e.Verifier = *c.Verifier
	}
	e.ProxyHeader = cmp.Or(c.ProxyHeader, e.ProxyHeader)
}

func sameHost(a, b netip.AddrPort) bool { return a.Addr() == b.Addr() }
