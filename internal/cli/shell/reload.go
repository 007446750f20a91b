package shell

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// A Reloadable is a daemon that can hand itself over to a new process. It gets
// Env.Process, and its context also ends when it has been frozen for a successor.
type Reloadable interface {
	// Occupies returns its state directory, and the addresses that it listens on.
	Occupies() (dir string, addrs []string)
}

// runReloadable runs the daemon, and then its successor if it has one. If that cannot be
// executed after all, the daemon is run again.
func runReloadable(ctx context.Context, env *Env, daemon Reloadable, environ []string) error {
	env.hangups = make(chan os.Signal, 1)
	signal.Notify(env.hangups, syscall.SIGHUP)
	dir, _ := daemon.Occupies()
	process, err := handover.Start(ctx, dir, environ)
	if err != nil {
		return err
	}
	for {
		if err := env.serve(ctx, process); !process.Leaving() {
			return err
		}
		<-process.Frozen()
		env.flushLog()
		failure := process.Exec(env.releaseSignals)
		if failure == nil {
			return nil
		}
		env.releaseSignals() // unless Exec has come that far
		ctx, env.releaseSignals = untilSignal(ctx)
		signal.Notify(env.hangups, syscall.SIGHUP)
		if process, err = process.Recover(ctx, failure); err != nil {
			return err
		}
	}
}

// serve runs the daemon until it stops, or has been frozen.
func (env *Env) serve(ctx context.Context, process *handover.Process) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		select {
		case <-process.Frozen():
			stop(link.ErrHandedOver)
		case <-running.Done():
		}
	}()

	own := *env
	own.Process, own.done = process, make(chan struct{})
	defer close(own.done)
	env.line.BindTo(running, (*context.Context)(nil))
	err := process.Run(func() error { return env.line.Run(&own) })
	env.Stderr = own.Stderr
	return err
}

// Settle ends a [Reloadable]'s start: its streams go on, and SIGHUP reloads it.
func (env *Env) Settle(ctx context.Context, log *slog.Logger) {
	env.Process.Settle(log)
	// Nobody waits for this goroutine, which may be waiting for a check.
	go func() {
		for {
			select {
			case <-env.hangups:
				_ = env.Process.Reload() // it logs why it failed
			case <-ctx.Done():
				return
			}
		}
	}()
}
