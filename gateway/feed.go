package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/monitor"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// auditPoll lets a revocation that any process makes end its link within a
	// second. It costs one indexed read, whatever the fleet's size.
	auditPoll = 500 * time.Millisecond
	// auditTimeout gives up on a database connection that has gone silent.
	auditTimeout = 5 * time.Second
	auditPage    = 1000
)

// The feed follows the audit log. That is the one way in which the gateway
// learns of changes, whichever process or gateway has made them.
type feed struct {
	env
	inst     *installation.Installation
	links    *linkTable
	renewals *renewals
	sources  *sources
	mailbox  *mailbox.Mailbox
	keys     *admin.Keyring

	turn chan struct{} // full while catching up, so that a caller who waited is caught up too
	seen store.Event   // the last entry that was applied, if any
	// These have changed, and are yet to be read.
	newCAs, newEdges, newKeys bool
	changedAgents             []string
}

func (f *feed) start() error {
	last, err := f.inst.Store().LastEvent(f.tasks.ctx)
	if err != nil {
		return err
	}
	if applied, ok := handover.Get[int64](f.process, feedKey); ok {
		last = min(last, applied)
	}
	events, err := f.inst.Store().Events(f.tasks.ctx, last-1, 1)
	if err != nil {
		return err
	}
	if last > 0 && len(events) > 0 {
		f.seen = events[0]
	}
	// They are read after that place was taken, so that no change is missed.
	if err := errors.Join(f.inst.Reload(f.tasks.ctx), f.sources.reload(f.tasks.ctx)); err != nil {
		return err
	}
	// A restored link vouches for its agent until the gateway has joined the others.
	if err := f.advance(f.tasks.ctx); err != nil {
		return err
	}
	f.tasks.every(auditPoll, f.poll)
	return nil
}

func (f *feed) poll() {
	if err := f.catchUp(f.tasks.ctx); err != nil && f.tasks.ctx.Err() == nil {
		f.log.Warn("cannot look for revocations and other changes", "error", err)
	}
}

// catchUp acts on all that the audit log has gained.
func (f *feed) catchUp(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	return f.advance(ctx)
}

// advance is catchUp for a caller that has the feed to itself, and may wait for a slow database.
func (f *feed) advance(ctx context.Context) error {
	ctx = store.Within(ctx, "")
	for more := true; more; {
		// The last entry is read again, to see that it is still there.
		seen := f.seen
		events, err := f.inst.Store().Events(ctx, seen.Serial-1, auditPage)
		if err != nil {
			return err
		}
		more = len(events) == auditPage
		if seen.Serial > 0 {
			if len(events) == 0 || events[0] != seen {
				f.log.Warn("the database has lost changes, as after a failover; revoke again whatever was lately revoked")
				f.newCAs, f.newEdges, f.newKeys = true, true, true
				f.changedAgents = append(f.changedAgents, f.links.changedAgents()...)
				f.seen, more = store.Event{}, true // serials will be used again
				continue
			}
			events = events[1:]
		}
		for _, e := range events {
			f.apply(e)
			f.seen = e
		}
	}
	if f.newKeys {
		if err := f.keys.Reload(ctx); err != nil {
			return err
		}
		f.newKeys = false
	}
	if err := f.readChangedAgents(ctx); err != nil {
		return err
	}
	if f.newEdges {
		if err := f.sources.reload(ctx); err != nil {
			return err
		}
		f.newEdges = false
	}
	// This comes last, so that trouble with a CA holds up no revocation.
	if f.newCAs {
		if err := f.inst.Reload(ctx); err != nil {
			return err
		}
		f.newCAs = false
		wake.Up(f.renewals.resweep)
	}
	return nil
}

func (f *feed) readChangedAgents(ctx context.Context) error {
	for ; len(f.changedAgents) > 0; f.changedAgents = f.changedAgents[1:] {
		agent, err := f.inst.Agent(ctx, f.changedAgents[0])
		if err == nil {
			f.links.change(agent)
		} else if holdfast.ReasonOf(err) != holdfast.UnknownAgent {
			return err
		}
	}
	return nil
}

func (f *feed) apply(e store.Event) {
	switch e.Action {
	case store.AgentRevoked, store.AgentRemoved, store.AgentEnrolled, store.AgentLabelled, store.AgentTenantSet:
		if e.Action != store.AgentEnrolled || e.Enrolment != "" { // a new agent has no messages yet
			f.mailbox.Recheck()
		}
	}
	switch e.Action {
	case store.AgentRevoked:
		f.links.endEnrolment(e.Subject, e.Enrolment, holdfast.Revoked)
	case store.AgentEnrolled:
		f.links.endEnrolment(e.Subject, e.Enrolment, holdfast.WrongKey)
	case store.AgentRemoved:
		f.links.forget(e.Subject, e.Enrolment)
	case store.AgentLabelled, store.AgentTenantSet:
		f.changedAgents = append(f.changedAgents, e.Subject)
	case store.RenewalAsked:
		f.renewals.add(e.Subject)
	case store.APIKeyCreated, store.APIKeyRevoked:
		f.newKeys = true
	case store.CARotated, store.CARetired:
		f.newCAs = true
	case store.EdgeAdded, store.EdgeChanged, store.EdgeDrained, store.EdgeRemoved:
		f.newEdges = true
	}
}

// clusterEvents passes on what the other gateways do. What fails here is repaired
// by the polling of the audit log.
func clusterEvents(links *linkTable, feed *feed, box *mailbox.Mailbox, m *monitor.Monitor) cluster.Events {
	return cluster.Events{
		Hear: func(ctx context.Context, n store.Notice) {
			switch n.Kind {
			case store.RevokedNotice, store.EdgesNotice:
				_ = feed.catchUp(ctx)
			case store.InboxNotice, store.OutboxNotice, store.BroadcastNotice:
				box.Hear(n)
			case store.MonitorNotice:
				m.Learn(n.Origin, n.Payload)
			}
		},
		Missed: func(context.Context) {
			box.Reclaim()
			box.RescanAll()
		},
		Freed: func(id string) {
			box.Reclaim()
			m.Forget(id)
		},
		Superseded: links.endSuperseded,
		Digest:     m.Digest,
	}
}
