package program

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/base/logs"
)

// describe leaves the arguments out, since they may hold a secret.
func (r savedRun) describe(log *slog.Logger) *slog.Logger {
	return logs.Limit(log).With("topic", r.Topic, "id", r.ID, "attempt", r.Attempt, "program", r.Path, "pid", r.Pid)
}

func (r *run) recordEnd(end *os.ProcessState) {
	log := r.log.With("duration", time.Since(r.Start).Round(time.Millisecond), "exit_status", end.ExitCode())
	if end.ExitCode() < 0 {
		log = log.With("killed", end.String())
	}
	log.Info("program ended")
}

// complained is the failure of a program that wrote to its standard error. The log is
// not told what, since that may quote the message.
type complained struct {
	err       error
	complaint []byte
}

func (c complained) Error() string        { return fmt.Sprintf("%v: %s", c.err, c.complaint) }
func (c complained) Unwrap() error        { return c.err }
func (c complained) LogValue() slog.Value { return slog.StringValue(c.err.Error()) }
