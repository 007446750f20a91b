package handover

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
)

// How a daemon speaks to another binary. These never change. The packages' postinstall
// knows a binary that can reload by snapshotVariable.
const (
	questionVariable = "_HOLDFAST_CHECK"    // a question, as JSON
	snapshotVariable = "_HOLDFAST_SNAPSHOT" // the snapshot's descriptor
	consent          = "This binary can take over.\n"
)

// checkTimeout is for a binary that has to be read from a cold disk.
const checkTimeout = 30 * time.Second

// ErrUnsupported is why a daemon cannot be reloaded on this system, or nil.
var ErrUnsupported = func() error {
	if runtime.GOOS == "linux" {
		return nil
	}
	return errors.New("only Linux can reload a daemon; on " + runtime.GOOS + ", restart it")
}()

func isOurVariable(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == questionVariable || name == snapshotVariable
}

// A question is what a daemon tells the binary that it checks.
type question struct {
	Format    int         `json:"format"`
	Dir       rawString   `json:"dir"`
	Listening []rawString `json:"listening"`
}

// check runs the installed binary with this daemon's arguments and --check-config.
func (p *Process) check() error {
	if p.dial != nil {
		return nil
	}
	if ErrUnsupported != nil {
		return ErrUnsupported
	}
	q := question{Format: formatVersion, Dir: rawString(p.dir)}
	p.mu.Lock()
	for _, l := range p.listeners {
		q.Listening = append(q.Listening, rawString(l.addr))
	}
	p.mu.Unlock()
	text, _ := json.Marshal(q) // strings always encode

	ctx, cancel := context.WithTimeout(p.ctx, checkTimeout)
	defer cancel()
	var complaint bytes.Buffer
	path := string(p.next.Executable)
	cmd := exec.CommandContext(ctx, path, append(slices.Clone(os.Args[1:]), "--check-config")...)
	cmd.Args[0], cmd.Stderr, cmd.WaitDelay = os.Args[0], &complaint, time.Second
	cmd.Env = append(slices.Clone(p.environ), questionVariable+"="+string(text))
	answer, err := cmd.Output()
	switch {
	case p.ctx.Err() != nil:
		return errStopping
	case ctx.Err() != nil:
		return fmt.Errorf("%s has not checked the settings within %v", path, checkTimeout)
	case err != nil:
		return fmt.Errorf("%s would not start: %s", path, cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	case string(answer) != consent:
		return fmt.Errorf("%s cannot take over from a running daemon; to use it, restart the daemon", path)
	}
	return nil
}

// Asked reports whether a daemon has started this process to check it.
func Asked() bool { return os.Getenv(questionVariable) != "" }

// Answer consents on w to take over from the daemon that has asked, or returns why not.
// The settings, which have passed their own checks, name dir and addrs.
func Answer(ctx context.Context, w io.Writer, dir string, addrs []string) error {
	var q question
	if err := json.Unmarshal([]byte(os.Getenv(questionVariable)), &q); err != nil {
		return err
	}
	if err := checkFormat(q.Format); err != nil {
		return err
	}
	if !sameFile(dir, string(q.Dir)) {
		return fmt.Errorf("--dir has changed from %s to %s, which needs a restart", q.Dir, dir)
	}
	for _, addr := range addrs {
		if addr != "" && !slices.Contains(q.Listening, rawString(addr)) {
			ln, err := sock.ListenLocal(ctx, addr)
			if err != nil {
				return err
			}
			ln.Close()
		}
	}
	_, err := io.WriteString(w, consent)
	return err
}

// executable returns the path at which an upgrade will put the next binary. That is the
// one by which this process was started, which may be a symbolic link.
func executable() string {
	resolved, _ := os.Executable() // without it, a check fails
	if path, err := exec.LookPath(os.Args[0]); err == nil && sameFile(path, resolved) {
		if path, err = filepath.Abs(path); err == nil {
			return path
		}
	}
	return resolved
}

func sameFile(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}
