package agentcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/holdfast/holdfast/internal/cli/shell"
)

type serviceCmd struct {
	Install   serviceInstallCmd   `cmd:"" help:"Start the agent with the settings in --config, now and at every boot."`
	Uninstall serviceUninstallCmd `cmd:"" help:"Stop the service and remove it. Its state directory stays."`
}

// A service is what a service manager needs to know of the agent. Its paths are
// absolute.
type service struct {
	program, config, dir string
	tokenFile, user      string // may be empty
}

func (s service) args() []string { return []string{"agent", "--config", s.config} }

type serviceInstallCmd struct {
	User string `placeholder:"NAME" help:"On macOS, who runs the agent, if not the user of sudo. Windows gives it an account of its own."`
}

func (c *serviceInstallCmd) Run(ctx context.Context, env *shell.Env) error {
	s, err := describeService(env.ConfigFile())
	if err != nil {
		return err
	}
	s.user = c.User
	if err := installService(ctx, s); err != nil {
		return fmt.Errorf("install the service: %w", err)
	}
	_, err = fmt.Fprintf(env.Stdout, "Installed and started %s. It runs %s, so leave that in place.\n", shell.ServiceName, s.program)
	return err
}

// describeService checks the file as the service will read it, with none of
// this process's variables.
func describeService(config string) (s service, err error) {
	if config == "" {
		return s, shell.Usage(errors.New("a service takes its settings from a file: name it with --config"))
	}
	agent, err := shell.Parse[Commands](shell.Program{Name: "holdfast-agent"}, []string{"agent", "--config", config})
	if err != nil {
		return s, err
	}
	s.dir, s.tokenFile = agent.Agent.Dir, agent.Agent.TokenFile
	if !filepath.IsAbs(s.dir) || s.tokenFile != "" && !filepath.IsAbs(s.tokenFile) {
		return s, shell.Usage(fmt.Errorf("%s: dir and token-file must be absolute paths, since a service starts in another directory", config))
	}
	if s.config, err = filepath.Abs(config); err != nil {
		return s, err
	}
	s.program, err = os.Executable()
	return s, err
}

type serviceUninstallCmd struct{}

func (*serviceUninstallCmd) Run(ctx context.Context) error {
	if err := uninstallService(ctx); err != nil {
		return fmt.Errorf("remove the service: %w", err)
	}
	return nil
}

func runTool(ctx context.Context, command ...string) error {
	if out, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w %s", command[0], err, bytes.TrimSpace(out))
	}
	return nil
}
