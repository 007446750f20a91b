package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/edge"
)

type edgeCmd struct {
	Config string       `placeholder:"FILE" help:"TOML file whose keys are these flags. SIGHUP reloads its origins."`
	Flags  edgeSettings `embed:""`
}

func (c *edgeCmd) Run(ctx context.Context, env *shell.Env, line *kong.Context) error {
	// Unless it is caught from the start, SIGHUP kills.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	settings, err := c.settings(line)
	if err != nil {
		return err
	}
	cfg := settings.config()
	cfg.Logger = settings.Logger(env)
	// One processor more than there are loops, for health checks and metrics.
	cfg.Loops = runtime.GOMAXPROCS(0)
	runtime.GOMAXPROCS(cfg.Loops + 1)
	e, err := edge.Listen(ctx, cfg)
	if err != nil {
		return err
	}

	// All that runs beside the edge lasts until it has drained.
	beside, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	g, beside := errgroup.WithContext(beside)
	g.Go(func() error {
		defer stop()
		return e.Serve(ctx)
	})
	g.Go(func() error {
		witnessEdge(beside, e, settings, cfg.Logger)
		return nil
	})
	g.Go(func() error {
		defer e.Close()
		for {
			select {
			case <-hangups:
				c.reload(line, e, settings, cfg.Logger)
			case <-beside.Done():
				return nil
			}
		}
	})
	g.Go(func() error { return announceEdge(beside, e, settings.Admin, cfg.Logger) })
	return g.Wait()
}

// announceEdge logs that e is ready, and serves its admin port if it has one.
func announceEdge(ctx context.Context, e *edge.Edge, adminAddr string, log *slog.Logger) error {
	ready := log.With("addr", e.Addr(), "max_connections", e.Stats().MaxConnections)
	if adminAddr == "" {
		ready.Info("edge listening")
		return nil
	}
	server, err := admin.Listen(ctx, adminAddr, admin.Config{
		Collectors: []prometheus.Collector{e.Collector()},
		Ready:      e.Ready,
		Logger:     log,
	})
	if err != nil {
		return err
	}
	ready.Info("edge listening", "admin", server.Addr().String())
	return server.Serve(ctx)
}

// settings returns the flags on line, over those in the file if there is one.
func (c *edgeCmd) settings(line *kong.Context) (edgeSettings, error) {
	if c.Config != "" {
		return readEdgeFile(c.Config, line)
	}
	if err := c.Flags.config().Validate(); err != nil {
		return edgeSettings{}, shell.Usage(shell.Hint(err, "see holdfast edge --help"))
	}
	return c.Flags, nil
}

// reload gives e, which was started with running, the file's present origins.
func (c *edgeCmd) reload(line *kong.Context, e *edge.Edge, running edgeSettings, log *slog.Logger) {
	next, err := c.settings(line)
	switch {
	case c.Config == "":
		err = errors.New("the edge was started without --config")
	case len(c.Flags.Origins) > 0:
		err = errors.New("--origin on the command line overrides the file")
	case err == nil:
		err = e.SetOrigins(next.Origins)
	}
	if err != nil {
		log.Error("reload refused", "error", err)
		return
	}
	if !next.sameButForOrigins(running) {
		log.Warn("only origins are reloaded; the other changes need a restart", "file", c.Config)
	}
	log.Info("origins reloaded", "file", c.Config, "origins", next.Origins)
}
