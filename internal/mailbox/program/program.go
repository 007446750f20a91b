// Package program handles messages by running a program on each, with the body
// on its standard input and no shell in between.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/mailbox"
)

const (
	// DefaultTimeout keeps a program that hangs from holding its topic for ever.
	DefaultTimeout = time.Hour
	// grace is how long a program has to exit after it is asked to. It is less
	// than the time for which a closing mailbox waits.
	grace = 3 * time.Second
	// maxComplaint is how much of the end of standard error explains a failure.
	maxComplaint = 160
	// permanentStatus is EX_DATAERR, with which a program says that its input was at fault.
	permanentStatus = 65
)

// A Program consumes a topic. Exit status 0 acknowledges a message, with the standard
// output as its reply. Status 65 fails it for good.
type Program struct {
	// Command is the program and its arguments. No part of a message is added.
	Command []string
	// Repeatable lets it run again on a message after a failure or a crash.
	Repeatable bool
	// Timeout ends a run, as a failure. Zero is DefaultTimeout.
	Timeout time.Duration
	// Log, which may be nil, is told of the start and the end of each run, and nothing
	// of what the program is given or writes.
	Log *slog.Logger
	// Daemon, if set, lets a run go on through its reloads. See [Resume].
	Daemon *handover.Process
}

// Check reports whether the program can be found.
func (p Program) Check() error {
	if len(p.Command) == 0 {
		return errors.New("no program is named")
	}
	_, err := exec.LookPath(p.Command[0])
	return err
}

// Options returns the options with which Handle must be registered.
func (p Program) Options() []holdfast.HandlerOption {
	if p.Repeatable {
		return nil
	}
	return []holdfast.HandlerOption{holdfast.NotRepeatable()}
}

// Handle is a [holdfast.Handler].
func (p Program) Handle(ctx context.Context, m holdfast.Message) error {
	r, err := p.start(m)
	if err != nil {
		return &mailbox.Postponed{Err: fmt.Errorf("start the program: %w", err)}
	}
	r.log.Info("program started")
	return r.finish(ctx)
}

func (p Program) start(m holdfast.Message) (_ *run, err error) {
	var ours, theirs [3]*os.File
	defer func() {
		for i := range ours {
			if theirs[i].Close(); err != nil {
				ours[i].Close()
			}
		}
	}()
	for i := range ours {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	ours[0], theirs[0] = theirs[0], ours[0] // the one that the program reads

	cmd := exec.Command(p.Command[0], p.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	cmd.Env = append(withoutSecrets(os.Environ()), environment(m)...)
	confine(cmd)
	if err := p.Daemon.StartChild(cmd); err != nil {
		return nil, err
	}
	return newRun(p.Daemon, p.Log, savedRun{
		ID: m.ID, Topic: m.Topic, Attempt: m.Attempt, Path: cmd.Path, Pid: cmd.Process.Pid, Start: time.Now(),
		Timeout: cmp.Or(p.Timeout, DefaultTimeout), Repeatable: p.Repeatable, Input: m.Body,
	}, cmd.Process, ours[:]), nil
}
