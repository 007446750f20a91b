package program

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/handling"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/mailbox"
)

// Names in a snapshot.
const (
	runKind    = "program"
	outputKind = "program's output" // which a child that it left may still write to
)

// A savedRun is what a successor needs, besides the three pipes. Later releases read it
// by the names of its fields.
type savedRun struct {
	ID, Topic  string
	Attempt    int
	Path       string
	Pid        int
	Start      time.Time
	Timeout    time.Duration
	Repeatable bool

	Input, Output, Complaint []byte
}

// A run is a program at work on a message.
type run struct {
	savedRun
	daemon                *handover.Process
	log                   *slog.Logger
	child                 *os.Process
	stdin, stdout, stderr *pipe
}

// newRun takes this end of the child's standard input, output and error.
func newRun(daemon *handover.Process, log *slog.Logger, saved savedRun, child *os.Process, pipes []*os.File) *run {
	return &run{
		savedRun: saved, daemon: daemon, log: saved.describe(log), child: child,
		stdin: feed(pipes[0], saved.Input), stdout: drain(pipes[1], saved.Output, keepReply), stderr: drain(pipes[2], saved.Complaint, keepComplaint),
	}
}

// Resume has box record the outcome of the programs that were running at a reload. They
// keep the settings that they were started with. If stop is set, they are stopped first.
func Resume(daemon *handover.Process, box *mailbox.Mailbox, log *slog.Logger, stop bool) {
	for _, left := range handover.Attachments[struct{}](daemon, outputKind) {
		drain(left.Files[0], nil, keepNothing).release(daemon)
	}
	for _, saved := range handover.Attachments[savedRun](daemon, runKind) {
		child, _ := os.FindProcess(saved.About.Pid) // which fails only on Windows
		r := newRun(daemon, log, saved.About, child, saved.Files)
		box.Resume(holdfast.Message{ID: r.ID, Topic: r.Topic}, func(ctx context.Context, _ holdfast.Message) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			if stop {
				cancel()
			}
			return r.finish(ctx)
		}, Program{Repeatable: r.Repeatable}.Options()...)
	}
}

// finish waits for the program. The end of ctx stops it, unless the daemon is being reloaded.
func (r *run) finish(ctx context.Context) (err error) {
	exited, reap := watch(r.child)
	select {
	case <-exited:
	case <-time.After(time.Until(r.Start.Add(r.Timeout))):
		err = fmt.Errorf("the program was stopped after %s", r.Timeout)
	case <-ctx.Done():
		if r.daemon.Leaving() {
			r.save()
			return mailbox.ErrStillRunning
		}
		err = errors.New("the program was stopped with the agent")
	}
	if err != nil {
		r.stop(exited)
	}
	end, lost := reap()
	r.recordEnd(end)
	time.AfterFunc(grace, func() { r.stdin.file.Close() }) // a child of its own may be reading
	defer r.stdout.release(r.daemon)
	defer r.stderr.release(r.daemon)
	if err != nil || lost != nil {
		return errors.Join(err, lost)
	}
	return r.outcome(ctx, end)
}

// stop gives the program, and the children that share its standard error, time to exit.
func (r *run) stop(exited <-chan struct{}) {
	askToStop(r.child)
	patience, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, gone := range []<-chan struct{}{exited, r.stderr.done} {
		select {
		case <-gone:
		case <-patience.Done():
		}
	}
	kill(r.child)
}

func (r *run) outcome(ctx context.Context, end *os.ProcessState) error {
	if end.Success() {
		handling.SetReply(ctx, r.stdout.kept())
		return nil
	}
	var err error = &exec.ExitError{ProcessState: end}
	if complaint := bytes.TrimSpace(r.stderr.kept()); len(complaint) > 0 {
		err = complained{err, complaint}
	}
	if end.ExitCode() == permanentStatus {
		return holdfast.Permanent(err)
	}
	return err
}

func (r *run) save() {
	r.Input, r.Output, r.Complaint = r.stdin.halt(), r.stdout.halt(), r.stderr.halt()
	stdin := r.stdin.file
	if len(r.Input) == 0 {
		stdin.Close()
		stdin = nil
	}
	handover.Attach(r.daemon, runKind, r.savedRun, stdin, r.stdout.file, r.stderr.file)
}
