package store

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/base/fair"
)

const (
	// A transaction takes no further change once it has this many, or has
	// stored this many bytes. That bounds the wait of the first.
	groupChanges = 1024
	groupBytes   = 4 << 20
	// groupAgents bounds its locks on a server, which by default has room for 64
	// for each connection.
	groupAgents = 64
)

// A Change is some work on messages, which takes effect whole or not at all.
type Change struct {
	// Agent, if set, is the only one whose mail it touches. On a shared database, it
	// then waits for no other agent's changes at other gateways.
	Agent string
	// Tenant is on whose behalf it is made, and is empty for the agents that have
	// none. Tenants take turns: see [MailTx.ShouldYield].
	Tenant string
	// Bytes is the size of the letters that it brings.
	Bytes int64
	// Apply may run again after a rollback, so it must reset what it collects.
	Apply func(*MailTx)
}

// A pendingChange is one call of [Mail.Commit].
type pendingChange struct {
	Change
	// taken is set by the first to come: its committer, or its caller who withdraws it.
	taken atomic.Bool
	done  chan error
}

func (c *pendingChange) take() bool { return c.taken.CompareAndSwap(false, true) }

// Update is [Mail.Commit] for a change that is no one tenant's.
func (m *Mail) Update(ctx context.Context, apply func(*MailTx)) error {
	return m.Commit(ctx, Change{Tenant: noTenant, Apply: apply})
}

// Commit makes a change, in a transaction that is on disk when Commit returns nil.
// A full disk gives an error with the Reason Quota. Ending ctx withdraws a change
// that has not begun.
func (m *Mail) Commit(ctx context.Context, change Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.contention.noteChange(change.Tenant)
	w, c := m.committerOf(change.Agent), &pendingChange{Change: change, done: make(chan error, 1)}
	if w.add(c) {
		go m.commitPending(w)
	}
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		if c.take() {
			w.remove(c)
			return ctx.Err()
		}
		return <-c.done
	}
}

// A committer has the changes that wait for one series of transactions.
type committer struct {
	// expected is how many changes the last transaction had, less those that have come since.
	expected atomic.Int64

	mu         sync.Mutex
	pending    fair.Queue[*pendingChange]
	committing bool
	retired    sync.Cond // signalled when committing ends
}

func newCommitter() *committer {
	w := new(committer)
	w.retired.L = &w.mu
	return w
}

// add reports whether the caller must start commitPending.
func (w *committer) add(c *pendingChange) (start bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending.Push(c.Tenant, c)
	w.expected.Add(-1)
	start, w.committing = !w.committing, true
	return start
}

func (w *committer) remove(c *pendingChange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending.Remove(c.Tenant, c)
}

// next returns a waiting change of an eligible tenant, or nil.
func (w *committer) next(eligible func(tenant string) bool) *pendingChange {
	w.mu.Lock()
	defer w.mu.Unlock()
	c, _ := w.pending.Pop(eligible)
	return c
}

// retire reports whether no change is pending, and if so ends commitPending's turn.
func (w *committer) retire() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.committing = !w.pending.Empty(); !w.committing {
		w.retired.Broadcast()
	}
	return !w.committing
}

// awaitCommits waits for commitPending, which outlives a change that was withdrawn.
func (w *committer) awaitCommits() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.committing {
		w.retired.Wait()
	}
}

// commitPending runs while w has changes, and there is never a second one.
func (m *Mail) commitPending(w *committer) {
	commitGroup := m.commitOnServer
	if !m.shared() {
		commitGroup = m.commitOnDisk
		growStack()
	}
	for !w.retire() {
		group, err := commitGroup(w)
		if _, ok := errors.AsType[notBegun](err); ok { // and no other would
			for c := w.next(nil); c != nil; c = w.next(nil) {
				if c.take() {
					group = append(group, c)
				}
			}
		}
		for _, c := range group {
			outcome := err
			if _, hopeless := errors.AsType[notBegun](err); err != nil && !hopeless && !errors.Is(err, errUncertain) {
				// Alone, it cannot fail through another's fault.
				outcome = m.transact(lockedBy(c), c.Apply)
				if _, ok := errors.AsType[notBegun](outcome); ok {
					err = outcome
				}
			}
			c.done <- m.away(outcome)
		}
	}
}

// commitOnDisk applies changes for as long as they keep coming, and returns them.
func (m *Mail) commitOnDisk(w *committer) (group []*pendingChange, err error) {
	var applying time.Duration
	began := time.Now()
	err = m.transact(nil, func(tx *MailTx) {
		tx.slice = m.contention.slice()
		for tx.err == nil && len(group) < groupChanges && tx.stored < groupBytes {
			c := w.next(tx.hasTime)
			if c == nil && w.expected.Load() > 0 {
				runtime.Gosched() // the last group's callers may be back, but not yet running
				c = w.next(tx.hasTime)
			}
			if c == nil {
				break
			}
			if c.take() {
				group = append(group, c)
				tx.run(c.Change)
			}
		}
		applying = time.Since(tx.now)
	})
	m.contention.noteOverhead(time.Since(began) - applying)
	w.expected.Store(int64(len(group)))
	return group, err
}

// commitOnServer applies the changes that are waiting, and returns them. It has to
// choose them first, since it takes their agents' locks all at once.
func (m *Mail) commitOnServer(w *committer) (group []*pendingChange, err error) {
	slice := m.contention.slice()
	agents, ofTenant, bytes := map[string]bool{}, map[string]int{}, int64(0)
	for len(group) < groupChanges && len(agents) < groupAgents && bytes < groupBytes {
		c := w.next(func(tenant string) bool { return slice == 0 || ofTenant[tenant] < sliceChanges })
		if c == nil {
			break
		}
		group, agents[c.Agent], bytes = append(group, c), true, bytes+c.Bytes
		ofTenant[c.Tenant]++
	}
	if len(group) == 0 { // its only change was withdrawn
		return nil, nil
	}
	// They can be withdrawn for as long as the locks are awaited.
	takeAll := sync.OnceFunc(func() { group = slices.DeleteFunc(group, func(c *pendingChange) bool { return !c.take() }) })
	err = m.transact(lockedBy(group...), func(tx *MailTx) {
		takeAll()
		tx.slice = slice
		tx.interleave(group)
	})
	takeAll()
	return group, err
}

// lockedBy returns the agents whose locks some changes of one committer need, or nil
// if they may touch any.
func lockedBy(changes ...*pendingChange) (agents []string) {
	for _, c := range changes {
		if c.Agent != "" {
			agents = append(agents, c.Agent)
		}
	}
	return agents
}

// growStack gives a new goroutine, in one step, the stack that SQLite needs. To
// double it again and again from deep inside took a tenth of a small commit's CPU.
//
//go:noinline
func growStack() {
	var frame [24 << 10]byte
	runtime.KeepAlive(&frame)
}

// notBegun is the failure of a transaction before any change was applied.
type notBegun struct{ error }

func (e notBegun) Unwrap() error { return e.error }

// transact runs apply in a transaction on the mail of some agents, or of all.
func (m *Mail) transact(agents []string, apply func(*MailTx)) error {
	ctx := context.Background()
	tx, begun := newMailTx(m), false
	err := m.source.lend(ctx, func(db *DB) error {
		err := tx.transact(ctx, db, agents, func() {
			begun = true
			apply(tx)
		})
		db.disk.settle(err)
		m.disk.tend(ctx, db, err)
		return typed(err)
	})
	m.health.noteCommit(tx.changed > 0, err)
	if err != nil && !begun {
		return notBegun{err}
	}
	return err
}
