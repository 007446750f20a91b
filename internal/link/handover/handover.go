// Package handover replaces a daemon's process under its streams.
//
//	check the successor → freeze the links → stop as usual → exec → restore
//
// Freezing takes a snapshot of each link, and fails its streams in this process. Each
// bridge then parks its ends and the bytes that it holds, in place of closing them. So
// the daemon's ordinary shutdown finds nothing to end, and closes its databases in good
// order. The successor has the same process ID, and gets the snapshot in a file that
// exists only in memory. Its parts adopt what their settings still provide for, and
// everything else is reset.
package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/holdfast/holdfast/internal/link"
)

// A Process is a daemon that may have had a predecessor, and may get a successor. A nil
// Process, as in a program that embeds Holdfast, has neither: it listens and joins as
// usual, has nothing to restore, and never calls what is registered with it.
type Process struct {
	ctx     context.Context // ends when the daemon is told to stop
	dir     string
	environ []string
	dial    Dial // nil unless it is simulated

	log *slog.Logger // set by Settle

	reloading sync.Mutex
	settled   chan struct{} // closed by Settle
	leaving   atomic.Bool
	frozen    chan struct{} // closed once every link has been frozen
	stopped   chan struct{} // closed when the daemon has returned
	starts    chan func()   // for the main thread

	mu       sync.Mutex
	checks   []func(context.Context) error
	freezers []func()

	// From the predecessor.
	past     snapshot
	files    []io.Closer // by their index in past.Descriptors; nil once taken
	restored map[int]restoredLink
	adopters map[string]func(Bridge) error
	kept     int
	failure  error // of the exec, if this process is its own successor

	// For the successor.
	next      snapshot
	listeners []*listener
	sockets   []syscall.Conn
	saved     map[*link.Link]int
	attached  map[*attachment]struct{}
}

// Start returns the running process, which is the daemon of dir until ctx ends. Environ is
// the environment with which it was started, and which its successor will get.
func Start(ctx context.Context, dir string, environ []string) (*Process, error) {
	p := newProcess(ctx, dir, slices.DeleteFunc(slices.Clone(environ), isOurVariable))
	if err := p.inherit(); err != nil {
		return nil, fmt.Errorf("take over from the last process: %w", err)
	}
	if p.next.Executable = p.past.Executable; p.next.Executable == "" {
		p.next.Executable = rawString(executable())
	}
	return p, nil
}

func newProcess(ctx context.Context, dir string, environ []string) *Process {
	return &Process{
		ctx: ctx, dir: dir, environ: environ,
		settled: make(chan struct{}), frozen: make(chan struct{}), stopped: make(chan struct{}), starts: make(chan func()),
		restored: map[int]restoredLink{}, adopters: map[string]func(Bridge) error{},
		saved: map[*link.Link]int{}, attached: map[*attachment]struct{}{},
	}
}

// BeforeReload has check called once a successor has been checked. It may refuse the reload.
func (p *Process) BeforeReload(check func(context.Context) error) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.checks = append(p.checks, check)
	}
}

// OnFreeze has freeze called, to save links, once a reload is certain. The last to be
// registered is called first. It must not wait for a bridge.
func (p *Process) OnFreeze(freeze func()) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.freezers = append(p.freezers, freeze)
	}
}

// Reload checks the successor, and freezes the daemon, which must then stop and call
// [Process.Exec]. If it fails, nothing has changed, and the log says why.
func (p *Process) Reload() error {
	select {
	case <-p.settled:
	case <-p.ctx.Done():
		return errStopping
	}
	err := p.reload()
	if err != nil {
		p.log.Error("cannot reload, so nothing has changed", "error", err)
	}
	return err
}

func (p *Process) reload() error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if p.Leaving() {
		return nil
	}
	if err := p.check(); err != nil {
		return err
	}
	for _, check := range p.checks {
		if err := check(p.ctx); err != nil {
			return err
		}
	}
	if p.ctx.Err() != nil {
		return errStopping
	}
	p.log.Info("reloading", "binary", string(p.next.Executable))
	p.freeze()
	return nil
}

var errStopping = errors.New("the daemon is stopping")

func (p *Process) freeze() {
	p.leaving.Store(true)
	p.saveListeners()
	for _, freeze := range slices.Backward(p.freezers) {
		freeze()
	}
	close(p.frozen)
}

// Leaving reports whether a reload has become certain.
func (p *Process) Leaving() bool { return p != nil && p.leaving.Load() }

// Frozen is closed once the daemon should stop, for its successor.
func (p *Process) Frozen() <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.frozen
}

// Reloaded reports whether the process has had a predecessor.
func (p *Process) Reloaded() bool { return p != nil && p.past.Executable != "" }

// Kept waits for [Process.Settle], and returns how many bridges were adopted. It fails
// if the process has had to take over from itself.
func (p *Process) Kept(ctx context.Context) (int, error) {
	select {
	case <-p.settled:
		return p.kept, p.failure
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Put leaves v, which must encode as JSON, for the successor's [Get].
func Put[T any](p *Process, key string, v T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next.Values == nil {
		p.next.Values = map[string][]byte{}
	}
	p.next.Values[key], _ = json.Marshal(v)
}

// Get returns what the predecessor has put under key, if anything. Call it before
// [Process.Settle].
func Get[T any](p *Process, key string) (v T, ok bool) {
	ok = p != nil && json.Unmarshal(p.past.Values[key], &v) == nil
	return v, ok
}
