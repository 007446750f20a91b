package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/cli/shell"
)

type backupCmd struct {
	shell.DirFlag
	File string `arg:"" help:"The file to write, or - for standard output. An earlier backup there is replaced."`
}

func (c *backupCmd) Run(ctx context.Context, env *shell.Env) (err error) {
	switch {
	case c.File == "":
		return shell.Usage(errors.New("a backup needs the name of a file"))
	case c.File != "-":
		err = installation.Backup(ctx, c.Dir, c.File)
	case shell.IsTerminal(env.Stdout):
		return shell.Usage(errors.New("a backup is not written to a terminal: name a file, or redirect the output"))
	default:
		signal.Ignore(syscall.SIGPIPE) // which would leave the copy of the database behind
		err = installation.BackupTo(ctx, c.Dir, env.Stdout)
	}
	if errors.Is(err, installation.ErrUnlogged) {
		warn(env, err.Error())
	} else if err != nil {
		return hintInit(usageIfInvalid(err), c.Dir)
	}
	if c.File == "-" {
		return nil
	}
	_, err = fmt.Fprintf(env.Stdout, "Wrote %s. Keep it private: it holds the CA's key.\n", shell.Word(c.File))
	return err
}
