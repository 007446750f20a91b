package mailbox

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// adoptDelay is the time that the gateway which stored a message has to take
	// up its queue, before the others look whether it is free.
	adoptDelay = 200 * time.Millisecond
	// topicWait lets a reader that has just ended at another gateway let go.
	topicWait = time.Second
)

// errQueueTaken says that another mailbox holds a queue or its topic. That one will
// empty the queue, and all are told if it goes first.
var errQueueTaken = errors.New("another gateway has the queue")

// shared reports whether other mailboxes use the same database.
func (b *Mailbox) shared() bool { return b.cfg.Term != nil }

// term ends when the queues that are held now may have passed to another mailbox.
func (b *Mailbox) term() context.Context {
	if !b.shared() {
		return context.Background()
	}
	return b.cfg.Term()
}

func (b *Mailbox) mayStart(term context.Context) bool { return term.Err() == nil && !b.yielding.Load() }

// Yield starts no more handlers, and waits for those that are running unless ctx
// ends first. The mailbox that takes over then has nothing to repeat.
func (b *Mailbox) Yield(ctx context.Context) {
	b.yielding.Store(true)
	for {
		b.mu.Lock()
		idle := len(b.held) == 0
		b.mu.Unlock()
		if idle || sleep(ctx, handover) != nil {
			return
		}
	}
}

// Hear takes up what a mailbox on the same database, perhaps this one, has
// stored. It does not block.
func (b *Mailbox) Hear(n store.Notice) {
	if n.Kind == store.OutboxNotice {
		b.dispatch(n.Queue)
		return
	}
	if n.Kind == store.BroadcastNotice {
		b.dispatchBroadcast(n.Topic)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wakeWatchers(n.Topic)
	switch c := b.consumerOf(n.Topic).(type) {
	case *Reader:
		if n.Agent != "" {
			c.wake(n.Queue, "", 0) // its first turn finds its tenant
		} else {
			b.announceStoredSoon(n.Topic)
		}
	case *dispatcher:
		if !b.adopting[n.Topic] {
			b.adopting[n.Topic] = true
			b.tasks.start(func() { b.adopt(n.Topic) })
		}
	}
}

// adopt announces a topic's queues that no other mailbox is handling. That costs
// one read for any number of notices.
func (b *Mailbox) adopt(topic string) {
	_ = sleep(b.ctx, adoptDelay) // the query sees the end of ctx
	b.mu.Lock()
	delete(b.adopting, topic)
	b.mu.Unlock()
	b.keepTrying("looking for messages that other gateways stored", func() error {
		queues, err := b.store.FreeQueues(b.ctx, topic)
		for _, l := range queues {
			b.announce(l.Queue, l.Tenant)
		}
		return err
	})
}

// Reclaim looks for work after some mailbox, perhaps this one, has lost what it
// held. It does not block.
func (b *Mailbox) Reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for topic, c := range b.consumers {
		if _, reads := c.(*Reader); reads {
			b.settleTopicSoon(topic)
		}
	}
	b.announceStoredSoon("")
}

// RescanAll is [Mailbox.Rescan] for every connected peer in turn.
func (b *Mailbox) RescanAll() {
	b.tasks.start(func() {
		for _, agent := range locked.Keys(&b.mu, b.senders) {
			if c := b.sender(agent); c != nil && b.ctx.Err() == nil {
				c.resume()
			}
		}
	})
}

// settleTopic makes the database agree with whether a topic has a reader here.
// It looks inside the transaction, so calls may come in any order.
func (b *Mailbox) settleTopic(ctx context.Context, topic string) (agreed bool, err error) {
	err = b.update(ctx, func(tx *store.MailTx) {
		b.mu.Lock()
		_, reads := b.consumers[topic].(*Reader)
		b.mu.Unlock()
		if agreed = !reads || tx.HoldTopic(topic); !reads {
			tx.ReleaseTopic(topic)
		}
	})
	return agreed, err
}

func (b *Mailbox) settleTopicSoon(topic string) {
	if !b.shared() {
		return
	}
	b.tasks.start(func() {
		b.keepTrying("telling other gateways who reads a topic", func() error {
			_, err := b.settleTopic(b.ctx, topic)
			return err
		})
	})
}

// holdTopic makes a new reader the only consumer of its topic at any gateway.
func (b *Mailbox) holdTopic(ctx context.Context, topic string) error {
	for began := time.Now(); b.shared(); {
		if held, err := b.settleTopic(ctx, topic); held || err != nil {
			return err
		}
		if time.Since(began) > topicWait {
			return refuse(holdfast.Busy, "the topic %q already has a consumer, at another gateway", topic)
		}
		if err := sleep(ctx, handover); err != nil {
			return err
		}
	}
	return nil
}
