package cli

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/cli/shell"
)

type initCmd struct {
	shell.DirFlag
	Name   string `setting:"" required:"" placeholder:"HOST:PORT" help:"Public name that agents dial. Its A and AAAA records point at the edges."`
	Origin string `setting:"" placeholder:"HOST:PORT" help:"Where edges reach the gateway. Used only to print their commands."`
	IfNew  bool   `help:"Succeed and change nothing if the directory is already set up for this name."`
	databaseFlags
}

const initReport = `Initialised %[1]s for %[2]s.
The CA's pin is %[3]s.
Keep the directory private and back it up: it holds the CA's key.

Next:
  start the gateway   holdfast gateway --dir %[1]s --listen :%[4]s
  register an edge    holdfast edges add --dir %[1]s NAME IP:%[5]s
  invite an agent     holdfast token --dir %[1]s AGENT
`

func (c *initCmd) Run(ctx context.Context, env *shell.Env) error {
	database, err := c.url()
	if err != nil {
		return err
	}
	in, err := installation.Init(ctx, c.Dir, installation.Settings{Name: c.Name, Origin: c.Origin, Database: database})
	if errors.Is(err, installation.ErrInitialised) {
		if c.IfNew && installation.Serves(ctx, c.Dir, c.Name) {
			return nil
		}
		return shell.Hint(err, "nothing was changed; another installation needs another directory")
	}
	if err != nil {
		return hintOccupied(usageIfInvalid(err))
	}
	defer in.Close()

	listen := in.Port()
	if _, port, err := net.SplitHostPort(in.Origin()); err == nil {
		listen = port
	}
	if in.Origin() == in.Name() {
		fmt.Fprintln(env.Stderr, "warning: the public name is also the origin, so every token reveals the gateway's address")
	}
	_, err = fmt.Fprintf(env.Stdout, initReport, shell.Word(c.Dir), in.Name(), in.Pin(), listen, in.Port())
	return err
}
