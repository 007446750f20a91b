package gateway

import (
	"cmp"
	"context"
	"fmt"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/mailbox/webhook"
	"github.com/holdfast/holdfast/internal/store"
)

// defaultMessageRate is above what one SQLite database is likely to store, so that
// by default a backlog is shared out but not slowed.
const defaultMessageRate = 50_000

// Messages are the settings of a gateway's messages. The zero value is fine.
type Messages struct {
	// Rate is how many messages the gateway takes in each second, shared fairly
	// among the tenants that have some, and then among their agents. An agent with no
	// tenant counts as one. Zero means 50,000.
	Rate float64
	// AgentRate and TenantRate cap one agent, and all the agents of one tenant.
	// Zero is no cap. What is beyond a rate waits on its agent's disk.
	AgentRate, TenantRate float64

	// OutboxQuota and InboxQuota are the bytes that may wait for, and from, each
	// agent. Zero means 1 GiB.
	OutboxQuota, InboxQuota int64
	// TenantQuota is the bytes that may wait for and from all the agents of one tenant.
	// Zero lets a tenant take no more of the disk than it leaves free or, on
	// PostgreSQL, 16 GiB.
	TenantQuota int64

	// Webhook, if set, is a URL to which the messages of topics that have no
	// consumer are posted, from the first Serve on.
	// "holdfast webhook-secret" prints what signs them, and can replace it.
	Webhook string
}

func (m Messages) check() error {
	if !(m.Rate >= 0 && m.AgentRate >= 0 && m.TenantRate >= 0) || min(m.OutboxQuota, m.InboxQuota, m.TenantQuota) < 0 {
		return fault.Invalid("the message rates and quotas must not be negative")
	}
	if m.Webhook != "" {
		return webhook.CheckURL(m.Webhook)
	}
	return nil
}

// messages keeps the mailbox, and the webhook that takes what has no consumer.
type messages struct {
	env
	directory *directory
	stored    *store.Mail
	box       *mailbox.Mailbox
	webhook   *webhook.Webhook // nil without Messages.Webhook
}

func newMessages(e env, cfg Config, db *store.Gateway, directory *directory, member cluster.Member, shares *shares) *messages {
	m, limits := &messages{env: e, directory: directory, stored: db.Mail(e.tasks.ctx)}, cfg.Messages
	m.box = mailbox.New(mailbox.Config{
		Store: m.stored, Term: member.Terms(), Log: cfg.Logger, Recipient: m.recipient, Allow: newAuthorizer(e, cfg).topicCheck(),
		OutboxQuota: limits.OutboxQuota, InboxQuota: limits.InboxQuota, TenantQuota: limits.TenantQuota, Cancellable: true,
		Rates: mailbox.Rates{Total: cmp.Or(limits.Rate, defaultMessageRate), PerAgent: limits.AgentRate, PerTenant: limits.TenantRate},
		Turn:  shares.batchTurn,
	})
	e.metrics.add(newMessageCollector(e.tasks, m.box))
	return m
}

func (m *messages) start(webhookURL string) (err error) {
	if webhookURL != "" {
		m.webhook, err = webhook.Open(m.tasks.ctx, webhookURL, m.stored)
	}
	return err
}

// startWebhook is left to Serve, so that a program can claim its topics first.
func (m *messages) startWebhook() {
	if m.webhook != nil {
		m.box.HandleRest(m.webhook.Handle)
	}
}

// stop lets the handlers that are running finish, until ctx ends.
func (m *messages) stop(ctx context.Context) {
	m.box.Yield(ctx)
	m.box.Close()
	if m.webhook != nil {
		m.webhook.Close()
	}
}

// recipient leaves it to the mailbox to refuse a revoked agent.
func (m *messages) recipient(ctx context.Context, name string) (store.Account, error) {
	if name == "" {
		return store.Account{}, fault.Invalid("a message from the gateway must name the agent that it is for")
	}
	if err := names.Agent(name); err != nil {
		return store.Account{}, err
	}
	if m.tasks.ctx.Err() != nil {
		return store.Account{}, errClosed
	}
	agent, err := m.directory.lookUp(ctx, name)
	return agent.Account(), err
}

func (m *messages) Send(ctx context.Context, message holdfast.Message) (id string, err error) {
	if id, err = m.box.Send(ctx, message); err != nil {
		return "", fmt.Errorf("send to %q on topic %q: %w", message.Agent, message.Topic, err)
	}
	return id, nil
}

func (m *messages) Mailbox() (*mailbox.Mailbox, error) { return m.box, nil }

func (m *messages) Backlog(ctx context.Context, identity string) (store.Totals, error) {
	return m.box.TotalsOf(ctx, identity)
}

func (m *messages) Mail(context.Context) *store.Mail { return m.stored }

func (m *messages) Admit(ctx context.Context, size int64) (release func(), err error) {
	return m.box.Admit(ctx, size)
}
