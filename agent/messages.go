package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/mailbox/program"
	"github.com/holdfast/holdfast/internal/store"
)

// messages is the part of an agent that sends and handles messages.
type messages struct {
	dir      string
	store    *store.AgentMail
	box      *mailbox.Mailbox
	setAside atomic.Pointer[string] // where a corrupt database went

	owner mailOwner // the keeper's
	// inDoubt is set while a token may yet make this another agent. No handler runs
	// meanwhile, since what it sent would go out as that one's.
	inDoubt atomic.Bool
}

// startMessages does not open the database: whatever is wrong with that, the agent
// connects and its streams work.
func (a *Agent) startMessages(cfg Config, mail *store.AgentMail) error {
	if mail == nil {
		mail = store.NewAgentMail(cfg.Dir, a.onCorruption)
	}
	a.mail.dir, a.mail.store = cfg.Dir, mail
	if err := a.loadOwner(); err != nil {
		return errors.Join(err, mail.Close())
	}
	a.mail.box = mailbox.New(mailbox.Config{
		Store: mail.Mail, Log: cfg.Logger, OutboxQuota: cfg.OutboxQuota, InboxQuota: cfg.InboxQuota, Recipient: recipient,
		Allow: func(_ context.Context, _ store.Account, topic string) bool {
			return !a.mail.inDoubt.Load() && !a.pauses.coversTopic(topic)
		},
		HoldBack: a.pauses.coversTopic,
	})
	program.Resume(a.process, a.mail.box, cfg.Logger, a.mail.inDoubt.Load())
	_ = a.services.Handle(mailbox.Service, func(s *link.Stream) { a.mail.box.ServeStream(store.Account{}, s) }) // nothing else can have the name
	control.HandleMessages(a.control, a.mail.box)
	a.tasks.Go(func() {
		if err := a.mail.box.SaveQuota(a.ctx); err != nil && a.ctx.Err() == nil {
			a.log.Error("cannot write the message database", "error", err)
		}
	})
	return nil
}

func (a *Agent) onCorruption(path string, cause error) {
	a.mail.setAside.Store(&path)
	a.log.Error("the message database is corrupt and has been set aside; the messages in it will be neither sent nor handled",
		"kept_as", path, "error", cause)
}

func (m *messages) describe(s *Status) {
	totals, err := m.store.Totals(context.Background())
	s.Backlog, s.Inbox, s.DeadLetters = int(totals.Queued), int(totals.Waiting), int(totals.Dead)
	s.SetAside = store.FormerMail(m.dir)
	if err == nil {
		err = m.store.Failure()
	}
	if err != nil && !errors.Is(err, fs.ErrClosed) {
		s.StoreError = err.Error()
	} else if path := m.setAside.Load(); path != nil {
		s.StoreError = "a corrupt message database was set aside as " + *path
	}
}

func recipient(_ context.Context, agent string) (store.Account, error) {
	if agent != "" {
		return store.Account{}, fault.Invalid("an agent sends only to its gateway, not to %q", agent)
	}
	return store.Account{}, nil
}

// Send queues m for the gateway, and returns its ID once it is synced to disk.
// It works offline. At the outbox's quota, or on a full disk, it fails with the
// Reason Quota. After a context error, send again with the same Key.
func (a *Agent) Send(ctx context.Context, m holdfast.Message) (id string, err error) {
	if id, err = a.mail.box.Send(ctx, m); err != nil {
		return "", fmt.Errorf("send on topic %q: %w", m.Topic, err)
	}
	return id, nil
}

// Handle makes h the consumer of a topic until the agent is closed. It fails if
// the topic has one. Messages wait for as long as their topic has none.
func (a *Agent) Handle(topic string, h holdfast.Handler, opts ...holdfast.HandlerOption) error {
	return a.mail.box.Handle(topic, h, opts...)
}

// Fate returns what is known of a message from [Agent.Send]. The last 100,000
// are remembered for a week after their delivery; any other has the Reason
// UnknownMessage.
func (a *Agent) Fate(ctx context.Context, id string) (holdfast.Fate, error) {
	return a.mail.box.Fate(ctx, id)
}

// Outcome is like [Agent.Fate], with the handler's reply or the text of its failure.
func (a *Agent) Outcome(ctx context.Context, id string) (holdfast.Outcome, error) {
	return a.mail.box.Outcome(ctx, id, 0)
}

// Await is like [Agent.Outcome], but waits until the fate is final. A message that
// failed is no error.
func (a *Agent) Await(ctx context.Context, id string) (holdfast.Outcome, error) {
	return a.mail.box.Outcome(ctx, id, mailbox.Forever)
}
