// Package shell is what all commands share: parsing, exit statuses, error
// hints, common flags and output.
//
// A command is a struct with kong tags and a Run method, which may ask for a
// context.Context and an *Env. The context ends at the first SIGINT or
// SIGTERM; a second signal kills the process.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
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

// Env is a command's view of its process.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Main parses args into grammar, runs the chosen command and returns the exit
// status.
func Main[Grammar any](name, description string, grammar *Grammar, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })

	env := &Env{os.Stdin, os.Stdout, os.Stderr}
	parser := kong.Must(grammar,
		kong.Name(name), kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(env))

	command, err := parser.Parse(args)
	if err != nil {
		if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context.Selected() != nil {
			err = Hint(err, "see %s --help", parse.Context.Selected().FullPath())
		} else {
			err = Hint(err, "see %s --help", name)
		}
		report(env.Stderr, name, err)
		return exitUsage
	}
	if err := command.Run(); err != nil {
		report(env.Stderr, name, err)
		if _, ok := errors.AsType[usageError](err); ok {
			return exitUsage
		}
		return exitFailed
	}
	return exitDone
}

func report(w io.Writer, name string, err error) {
	text := err.Error()
	if h, ok := errors.AsType[hinted](err); ok {
		text += "\n" + h.hint
	}
	fmt.Fprintf(w, "%s: %s\n", name, strings.ReplaceAll(text, "\n", "\n  "))
}

type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

// Hint adds advice to err, which is printed on the lines below it. It returns
// nil for a nil err.
func Hint(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return hinted{err, fmt.Sprintf(format, args...)}
}

type usageError struct{ error }

func (u usageError) Unwrap() error { return u.error }

// Usage marks err as a mistake on the command line, for exit status 2.
func Usage(err error) error { return usageError{err} }
