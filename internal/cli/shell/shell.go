// Package shell is what all commands share: settings, help, exit statuses,
// error hints, output, and talking to a service manager.
//
// A command is a struct with kong tags and a Run method, which may ask for a
// context.Context and an *Env. The context ends at the first SIGINT or
// SIGTERM; a second signal kills the process. A command may also be a [Checker].
// Kong's hooks are not called.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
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

	line    *line
	reparse func() (*line, error)
	done    chan struct{} // closed when the command has returned
}

// Main parses args into a Grammar, runs the chosen command and returns the exit
// status.
func Main[Grammar any](p Program, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })

	env := &Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	return asService(ctx, env, func(ctx context.Context) int {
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

func run[Grammar any](ctx context.Context, p Program, args []string, env *Env) error {
	l := trace[Grammar](p, args)
	switch {
	case len(args) > 0 && args[0] == completeCommand:
		return printLines(env.Stdout, complete(l.Model.Node, args[1:]))
	case l.wantsHelp():
		return l.printHelp(env.Stdout, p.Examples)
	}
	if err := l.settle(os.LookupEnv); err != nil {
		return err
	}
	if l.common.CheckConfig {
		_, err := fmt.Fprintf(env.Stdout, "The settings for %s are valid.\n", l.node().FullPath())
		return err
	}
	l.hideSecrets()
	env.line = l
	env.reparse = func() (*line, error) {
		fresh := trace[Grammar](p, args)
		return fresh, fresh.settle(os.LookupEnv)
	}
	env.done = make(chan struct{})
	defer close(env.done)

	switch c := l.node().Target.Addr().Interface().(type) {
	case interface {
		Run(context.Context, *Env) error
	}:
		return c.Run(ctx, env)
	case interface{ Run(context.Context) error }:
		return c.Run(ctx)
	case interface{ Run(*Env) error }:
		return c.Run(env)
	}
	panic(l.node().FullPath() + " has no Run method")
}

// Reload returns the running command as it would be if it were started now.
func Reload[Command any](env *Env) (*Command, error) {
	l, err := env.reparse()
	if err != nil {
		return nil, err
	}
	return l.node().Target.Addr().Interface().(*Command), nil
}

// Program returns the name of the binary, for advice on what to run.
func (env *Env) Program() string { return env.line.Model.Name }

// ConfigFile returns the path of the file of settings, if there is one.
func (env *Env) ConfigFile() string { return env.line.common.Config }

// Override returns the flag or the variable that keeps the file from deciding
// the named setting, if one does.
func (env *Env) Override(name string) string {
	if from := env.line.sources[findFlag(env.line.node(), name)]; from.layer != fromFile {
		return from.where
	}
	return ""
}
