// Package mailbox moves durable messages between an agent and its gateway. The
// same code runs on both sides:
//
//	Send → outbox → a stream → the peer's inbox → handler
//	Fate ← fates  ← a stream ← the peer's reports
//
// The database is the only queue. Memory holds no more than which queues may
// have work, and a few batches in passing.
//
// Peers are known by the IDs of their accounts, in memory as on disk, and never by
// their names, which can pass to others. An agent's one peer, its gateway, has the
// empty ID.
package mailbox

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/store"
)

// Service is the name of the streams that carry messages.
const Service = ".mail"

// DefaultQuota is the default size of an outbox, and of an inbox.
const DefaultQuota = 1 << 30

// closeGrace is how long Close waits for handlers whose context has ended. It
// cannot wait for ever: a handler may be the one that called Close.
const closeGrace = 5 * time.Second

// Config configures a [Mailbox]. Only Store is required.
type Config struct {
	Store *store.Mail
	Log   *slog.Logger
	// OutboxQuota and InboxQuota are in bytes, for each peer.
	OutboxQuota, InboxQuota int64
	// TenantQuota is as for [store.Mail.SetTenantQuota].
	TenantQuota int64
	// Recipient returns the account to which messages for that name go, or why there
	// is none. Nil takes the name for the account's ID.
	Recipient func(ctx context.Context, name string) (store.Account, error)
	// Allow, if set, says whether a consumer may have a peer's messages on a topic.
	// Otherwise they wait, as they do for a topic that has no consumer. It is asked
	// again for each new message, after [Mailbox.Recheck], and every minute.
	Allow func(ctx context.Context, from store.Account, topic string) bool
	// HoldBack, if set, says whether a topic's messages must stay in the outbox, and
	// what its handler has said must stay here too. It is asked again for each batch, and
	// after [Mailbox.Rescan].
	HoldBack func(topic string) bool
	// Cancellable records each batch before it is sent, which costs a sync and lets
	// [Mailbox.Cancel] tell what the peer cannot have.
	Cancellable bool
	// Rates pace what arrives.
	Rates Rates
	// Turn, if set, is asked about each offer of a tenant's messages. It returns how many
	// of them may come, at least one, and how long they must wait first.
	Turn func(tenant string, offered int) (n int, wait time.Duration)
	// Term is set if other mailboxes share the database. The context that it
	// returns ends before they may take over the queues that this one holds.
	Term func() context.Context
}

// A queue is the unit of order: one peer's messages on one topic.
type queue = store.Queue

// Mailbox is one process's outboxes and inboxes.
type Mailbox struct {
	cfg   Config
	store *store.Mail
	log   *slog.Logger

	ctx         context.Context // ends at Close
	cancel      context.CancelFunc
	traffic     context.Context // ends at StopExchanges, or at Close
	stopTraffic context.CancelFunc
	abandon     chan struct{} // closed when Close has run out of patience
	tasks       tasks

	pacer              *pacer
	sending, receiving budget
	admitted           *semaphore.Weighted // see Admit
	expiring           chan struct{}       // tells the sweeper of a new TTL
	counts             counts
	yielding           atomic.Bool   // see Yield
	withheld           atomic.Bool   // Allow has kept some queue from its consumer
	rechecks           atomic.Uint64 // calls of Recheck

	mu        sync.Mutex
	senders   map[string]*sender  // by agent, while it is connected
	consumers map[string]consumer // by topic
	fallback  *dispatcher
	held      map[queue]bool                    // queues that a consumer is working on
	adopting  map[string]bool                   // topics that other mailboxes have stored messages on
	watchers  map[string]map[chan struct{}]bool // by topic, the calls of Lease
}

// New starts a mailbox.
func New(cfg Config) *Mailbox {
	cfg.OutboxQuota = cmp.Or(cfg.OutboxQuota, DefaultQuota)
	cfg.InboxQuota = cmp.Or(cfg.InboxQuota, DefaultQuota)
	cfg.Store.SetTenantQuota(cfg.TenantQuota)
	cfg.Store.SetPeerQuota(cfg.OutboxQuota)
	b := &Mailbox{
		cfg:       cfg,
		store:     cfg.Store,
		log:       logs.Limit(cfg.Log),
		abandon:   make(chan struct{}),
		pacer:     newPacer(cfg.Rates),
		admitted:  semaphore.NewWeighted(admitBytes),
		expiring:  make(chan struct{}, 1),
		senders:   map[string]*sender{},
		consumers: map[string]consumer{},
		held:      map[queue]bool{},
		adopting:  map[string]bool{},
		watchers:  map[string]map[chan struct{}]bool{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.traffic, b.stopTraffic = context.WithCancel(b.ctx)
	b.tasks.start(b.sweep)
	return b
}

// StopExchanges ends exchanges for good, so that links can go idle before a shutdown.
// Sending and handling go on.
func (b *Mailbox) StopExchanges() { b.stopTraffic() }

// Close ends exchanges and handlers, and returns once it has recorded how they
// ended. It leaves the store open.
func (b *Mailbox) Close() {
	b.cancel()
	if b.tasks.refuse() {
		defer time.AfterFunc(closeGrace, func() { close(b.abandon) }).Stop()
	}
	b.mu.Lock()
	for _, c := range b.senders {
		c.stop()
	}
	for _, c := range b.consumers {
		c.stop()
	}
	if b.fallback != nil {
		b.fallback.stop()
	}
	b.mu.Unlock()
	b.tasks.running.Wait()
}

// update runs fn in a synced transaction, unless the mailbox is closed.
func (b *Mailbox) update(ctx context.Context, fn func(*store.MailTx)) error {
	if !b.tasks.enter() {
		return errClosed()
	}
	defer b.tasks.running.Done()
	return b.store.Update(ctx, fn)
}

// record runs fn, which changes one peer's mail, in a synced transaction and in its
// tenant's turn. The caller is a task, so Close waits for it.
func (b *Mailbox) record(peer store.Account, fn func(*store.MailTx)) error {
	return b.store.Commit(context.Background(), store.Change{Agent: peer.ID, Tenant: peer.Tenant, Apply: fn})
}

// keepTrying calls use, which uses the store, until it succeeds or the mailbox is
// closed. It calls it at least once.
func (b *Mailbox) keepTrying(doing string, use func() error) bool {
	for failures := 1; ; failures++ {
		err := use()
		if err == nil {
			return true
		}
		b.trouble(doing, err)
		if sleep(b.ctx, cooldown(failures, 0)) != nil {
			return false
		}
	}
}

// trouble logs a failure of the store that will be tried again.
func (b *Mailbox) trouble(doing string, err error) {
	if b.ctx.Err() == nil {
		b.log.Error("the message database failed", "while", doing, "error", err)
	}
}

func errClosed() error { return refuse(holdfast.Closed, "the agent or gateway has stopped") }

// tasks is a WaitGroup that can refuse newcomers.
type tasks struct {
	running sync.WaitGroup

	mu     sync.Mutex
	closed bool
}

func (t *tasks) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Add(1)
	}
	return !t.closed
}

func (t *tasks) start(task func()) {
	if t.enter() {
		go func() {
			defer t.running.Done()
			task()
		}()
	}
}

// refuse reports whether this was the first call.
func (t *tasks) refuse() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := !t.closed
	t.closed = true
	return first
}

func cooldown(failures int, asked time.Duration) time.Duration {
	return pace.Cooldown(failures, asked, rand.Float64())
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
