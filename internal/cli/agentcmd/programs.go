package agentcmd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/mailbox/program"
)

// ProgramFlags give topics to programs.
type ProgramFlags struct {
	Handle        []string      `sep:"none" placeholder:"TOPIC=PROGRAM" help:"Run a program on each message of a topic, with the body on its standard input. Arguments follow after spaces, or give a JSON array."`
	Repeatable    []string      `placeholder:"TOPIC" help:"Let the topic's program run again on a message after a failure or a crash."`
	HandleTimeout time.Duration `default:"1h" help:"Stop a program that runs for longer, as a failure."`
}

// programs are by topic.
type programs map[string]program.Program

func (f ProgramFlags) programs() (programs, error) {
	if f.HandleTimeout <= 0 {
		return nil, shell.Usage(errors.New("--handle-timeout must be positive"))
	}
	all := programs{}
	for _, flag := range f.Handle {
		topic, command, err := parseProgram(flag)
		p := program.Program{Command: command, Repeatable: slices.Contains(f.Repeatable, topic), Timeout: f.HandleTimeout}
		if _, taken := all[topic]; taken {
			err = errors.New("the topic has a program already")
		}
		if err == nil {
			err = p.Check()
		}
		if err != nil {
			return nil, shell.Usage(fmt.Errorf("--handle %q: %w", withoutArguments(flag), err))
		}
		all[topic] = p
	}
	for _, topic := range f.Repeatable {
		if _, ok := all[topic]; !ok {
			return nil, shell.Usage(fmt.Errorf("--repeatable %q: no --handle names that topic", topic))
		}
	}
	return all, nil
}

func parseProgram(flag string) (topic string, command []string, err error) {
	topic, text, ok := strings.Cut(flag, "=")
	switch text = strings.TrimSpace(text); {
	case !ok:
		return "", nil, errors.New("it must be TOPIC=PROGRAM")
	case strings.HasPrefix(text, "["):
		if err := json.Unmarshal([]byte(text), &command); err != nil {
			return "", nil, fmt.Errorf("it is not a JSON array of strings: %w", err)
		}
	case strings.ContainsAny(text, "\"'`$|&;<>"):
		return "", nil, errors.New(`no shell reads it, so to pass quotes or special characters write ["PROGRAM", "ARGUMENT"]`)
	default:
		command = strings.Fields(text)
	}
	if len(command) > 0 {
		command[0], err = shell.ExpandHome(command[0])
	}
	return topic, command, cmp.Or(names.Topic(topic), err)
}

// withoutArguments shortens a --handle for an error, since they may hold a secret.
func withoutArguments(flag string) string {
	if i := strings.IndexAny(flag, " \t,"); i >= 0 {
		return flag[:i] + " …"
	}
	return flag
}

func (all programs) register(a *agent.Agent, process *handover.Process, log *slog.Logger) error {
	for topic, p := range all {
		p.Log, p.Daemon = log, process
		if err := a.Handle(topic, p.Handle, p.Options()...); err != nil {
			return err
		}
	}
	return nil
}
