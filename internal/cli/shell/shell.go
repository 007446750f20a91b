// Package shell is what all commands share: settings, help, exit statuses,
// error hints, output, and talking to a service manager.
//
// A command is a struct with kong tags and a Run method, which may ask for a
// context.Context and an *Env. The context ends at the first SIGINT or
// SIGTERM; a second signal kills the process. A command may also be a [Checker],
// and a daemon a [StartChecker].
//
// Besides kong's tags there are three. "daemon" marks a command all of whose
// flags are lasting settings, which a variable or a top-level key may give.
// "setting" marks such a flag of another command. "secret" keeps a flag off the
// command line.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/link/handover"
)

// Exit statuses, which scripts rely on.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// signalEcho is how long a second signal is taken for a copy of the first, as
// from a supervisor that signals a process and then its group.
const signalEcho = 250 * time.Millisecond

// A Program is a binary's commands and what its help says of them.
type Program struct {
	Name, Description string
	// Examples are paragraphs of comments and command lines. A command's help
	// shows those that run it, and the program's own help shows the first.
	Examples string
}

// Env is a command's view of its process.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Process is nil unless the command is a [Reloadable].
	Process *handover.Process

	line    *line
	parse   func() (*line, error)
	hangups chan os.Signal
	done    chan struct{} // closed when the command has returned

	releaseSignals func() // see untilSignal
}

// Main parses args into a Grammar, runs the chosen command and returns the exit
// status.
func Main[Grammar any](p Program, args []string) int {
	ctx, release := untilSignal(context.Background())
	defer release()

	env := &Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, releaseSignals: release}
	return asService(ctx, env, func(ctx context.Context) int {
		defer env.flushLog()
		err := run[Grammar](ctx, p, args, env)
		if err == nil {
			return exitDone
		}
		report(env.Stderr, p.Name, err)
		if _, ok := errors.AsType[usageError](err); ok {
			return exitUsage
		}
		return exitFailed
	})
}

// untilSignal returns a context that SIGINT and SIGTERM end, until release is called. Once
// that has returned, a signal has either ended the context or will kill the process.
// [signal.NotifyContext] would drop one that is on its way.
func untilSignal(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	signals, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	stop := sync.OnceFunc(func() {
		signal.Stop(signals)
		close(signals)
		<-done
	})
	go func() {
		defer close(done)
		if _, caught := <-signals; caught {
			cancel()
			time.AfterFunc(signalEcho, stop)
		}
	}()
	return ctx, stop
}

func run[Grammar any](ctx context.Context, p Program, args []string, env *Env) (err error) {
	if len(args) > 0 && args[0] == completeCommand {
		return printLines(env.Stdout, complete(Model[Grammar](p), args[1:]))
	}
	env.parse = func() (*line, error) { return parse(p, new(Grammar), args, os.LookupEnv) }
	if env.line, err = env.parse(); err != nil {
		return err
	}
	if env.line.common.CheckConfig {
		return checkConfig(ctx, env)
	}
	environ := os.Environ()
	env.line.hideSecrets()
	if daemon, ok := env.line.command().(Reloadable); ok {
		return runReloadable(ctx, env, daemon, environ)
	}
	runtime.UnlockOSThread() // only a reload needs the main thread
	env.done = make(chan struct{})
	defer close(env.done)
	env.line.BindTo(ctx, (*context.Context)(nil))
	return env.line.Run(env)
}

// A StartChecker is a daemon that can tell whether it would start. CheckStart
// takes no port, reaches no other host and changes nothing on disk.
type StartChecker interface{ CheckStart(context.Context) error }

func checkConfig(ctx context.Context, env *Env) error {
	if c, ok := env.line.command().(StartChecker); ok {
		if err := c.CheckStart(ctx); err != nil {
			return err
		}
	}
	if daemon, ok := env.line.command().(Reloadable); ok && handover.Asked() {
		dir, addrs := daemon.Occupies()
		return handover.Answer(ctx, env.Stdout, dir, addrs)
	}
	_, err := fmt.Fprintf(env.Stdout, "The settings for %s are valid.\n", env.line.node().FullPath())
	return err
}

// Reload returns the running command as it would be if it were started now.
func Reload[Command any](env *Env) (*Command, error) {
	l, err := env.parse()
	if err != nil {
		return nil, err
	}
	return l.command().(*Command), nil
}

// Program returns the name of the binary, for advice on what to run.
func (env *Env) Program() string { return env.line.Model.Name }

// ConfigFile returns the path of the file of settings, if there is one.
func (env *Env) ConfigFile() string { return env.line.common.Config }

// Override returns the flag or the variable that keeps the file from deciding
// the named setting, if one does.
func (env *Env) Override(name string) string {
	if from := env.line.settings[findFlag(env.line.node(), name)]; from.layer != fromFile {
		return from.where
	}
	return ""
}
