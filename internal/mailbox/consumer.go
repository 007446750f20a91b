package mailbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/store"
)

// handover is how often a new consumer looks whether the old one has let go of
// a queue.
const handover = 50 * time.Millisecond

// A consumer takes the messages of a topic: a dispatcher, or a Reader.
type consumer interface {
	wake(l queue, tenant string, delay time.Duration)
	stop()
}

// register makes c the consumer of topic.
func (b *Mailbox) register(topic string, c consumer) error {
	if err := names.Topic(topic); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return errClosed()
	}
	if b.consumers[topic] != nil {
		return refuse(holdfast.Busy, "the topic %q already has a consumer", topic)
	}
	b.consumers[topic] = c
	return nil
}

// consumerOf is called with b.mu held. It returns nil if the topic must wait.
func (b *Mailbox) consumerOf(topic string) consumer {
	if c := b.consumers[topic]; c != nil || b.fallback == nil {
		return c
	}
	return b.fallback
}

// announce tells a queue's consumer that it may have messages.
func (b *Mailbox) announce(l queue, tenant string) {
	b.mu.Lock()
	c := b.consumerOf(l.Topic)
	b.wakeWatchers(l.Topic)
	b.mu.Unlock()
	if c != nil {
		c.wake(l, tenant, 0)
	}
}

// announceStored announces what is already in the inbox: on one topic, or on
// all if that is empty.
func (b *Mailbox) announceStored(ctx context.Context, topic string) error {
	queues, err := b.store.InboxQueues(ctx, topic)
	for _, l := range queues {
		b.announce(l.Queue, l.Tenant)
	}
	return err
}

func (b *Mailbox) announceStoredSoon(topic string) {
	b.tasks.start(func() {
		b.keepTrying("looking for waiting messages", func() error { return b.announceStored(b.ctx, topic) })
	})
}

// hold gives c a queue to itself, until release. Otherwise it says whether to
// ask again, which is when an earlier consumer is still finishing its turn.
func (b *Mailbox) hold(l queue, c consumer) (held, later bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.consumerOf(l.Topic) != c {
		return false, false
	}
	if b.held[l] {
		return false, true
	}
	b.held[l] = true
	return true, false
}

func (b *Mailbox) release(l queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.held, l)
}

// A claim asks for the next messages of a queue.
type claim struct {
	queue
	tenant      string // as far as it is known
	after       int64  // skip those up to this one
	limit       int
	as          store.Running
	maxFailures int // 0 is no limit
	// A lessee, if there is one, has them for the length of the lease.
	lessee string
	lease  time.Duration
}

// claim counts an attempt on some messages and returns them. The count is on
// disk before they are seen, so that a repeat after a crash has a higher one.
// It returns none only if the queue is dry.
func (b *Mailbox) claim(ctx context.Context, c claim) (from store.Account, letters []store.Letter, err error) {
	if !b.tasks.enter() {
		return from, nil, errClosed()
	}
	defer b.tasks.running.Done()
	err = b.allow(ctx, c.queue)
	withheld := errors.Is(err, errWithheld)
	if err != nil && !withheld || withheld && !b.shared() {
		return from, nil, err
	}
	var buried []verdict
	var unavailable, leased bool
	apply := func(tx *store.MailTx) {
		letters, buried, leased = nil, nil, false
		reader := c.as == store.NotRunning
		if unavailable = withheld || !tx.MayTake(c.queue, reader); unavailable {
			tx.Leave(c.queue)
			return
		}
		letters, buried, leased = c.next(tx)
		if len(letters)+len(buried) > 0 {
			from, _ = tx.Account(c.Agent) // its letters would have gone with it
		}
		as := c.as
		if as == store.RunningAlone && len(letters) > 1 {
			as = store.RunningInBatch
		}
		tx.Begin(letters, as)
		if c.lessee != "" {
			tx.Lease(letters, c.lessee, time.Now().Add(c.lease))
		}
		if reader || len(letters) == 0 {
			tx.Release(c.queue)
		} else {
			tx.Hold(c.queue)
		}
	}
	switch err := b.store.Commit(ctx, store.Change{Agent: c.Agent, Tenant: c.tenant, Apply: apply}); {
	case err != nil:
		return from, nil, err
	case withheld:
		return from, nil, errWithheld
	case unavailable:
		return from, nil, errQueueTaken
	}
	b.recorded(from, buried)
	if leased {
		return from, nil, errLeased
	}
	return from, letters, nil
}

// next returns the letters to take, and the verdicts on those before them that have met
// their end. There are none to take if the first is leased.
func (c claim) next(tx *store.MailTx) (letters []store.Letter, buried []verdict, leased bool) {
	if c.lessee != "" && c.lessee != store.Worker {
		c.after = tx.ReadUpTo(c.queue, c.lessee)
	}
	for {
		if letters = tx.Incoming(c.queue, c.after, c.limit, batchBytes); len(letters) == 0 {
			return nil, buried, false
		}
		var v verdict
		switch first := letters[0]; {
		case time.Now().Before(first.LeasedUntil):
			return nil, buried, true
		case first.Running != store.NotRunning:
			v = c.afterCrash(first)
		case c.lessee != "" && expired(first):
			v = verdict{letter: first, fate: holdfast.Expired}
		case first.Lessee == store.Worker && c.as == store.RunningOnce:
			v = c.afterCrash(first)
		case first.Lessee == store.Worker:
			v = failure(first, "the worker's lease ran out", c.maxFailures)
		default:
			return letters, buried, false
		}
		if v.record(tx); v.fate == "" {
			// It runs alone, so that another crash blames only this one.
			return []store.Letter{v.letter}, buried, false
		}
		buried = append(buried, v)
	}
}

// afterCrash judges a letter that an earlier process left running.
func (c claim) afterCrash(l store.Letter) verdict {
	const why = "the process ended before the handler's outcome was recorded"
	if l.Running == store.RunningOnce || c.as == store.RunningOnce {
		l.Error = why
		return verdict{letter: l, fate: holdfast.Interrupted}
	}
	if l.Running == store.RunningAlone { // it may be what kills the process
		return failure(l, why, c.maxFailures)
	}
	return verdict{letter: l}
}

// A verdict is the end of one attempt on a letter.
type verdict struct {
	letter store.Letter
	fate   holdfast.Fate // empty if it stays in its queue
	cause  error         // a handler's, which may tell the log less than it tells the letter
}

func failure(l store.Letter, why string, maxFailures int) verdict {
	l.Failures++
	l.Error = why
	if maxFailures > 0 && l.Failures >= maxFailures {
		return verdict{letter: l, fate: holdfast.Failed}
	}
	return verdict{letter: l}
}

func (v verdict) record(tx *store.MailTx) {
	switch v.fate {
	case holdfast.Handled, holdfast.Expired:
		tx.Finish(v.letter, v.fate)
	default:
		tx.Keep(v.letter, v.fate)
	}
}

// recorded follows the commit of some verdicts.
func (b *Mailbox) recorded(from store.Account, verdicts []verdict) {
	for _, v := range verdicts {
		if v.fate == "" {
			continue
		}
		b.counts.ended(v.fate, 1)
		b.dispatchReports(v.letter.Agent)
		if l := v.letter; v.fate.Dead() {
			cause := cmp.Or(v.cause, errors.New(l.Error))
			b.log.Error("a message became a dead letter", "id", l.ID, "agent", from.Name, "topic", l.Topic, "fate", v.fate, "error", cause)
		}
	}
}

func expired(l store.Letter) bool { return !l.Expires.IsZero() && !time.Now().Before(l.Expires) }

func message(from store.Account, l store.Letter) holdfast.Message {
	return holdfast.Message{Agent: from.Name, Tenant: from.Tenant, Topic: l.Topic, Body: l.Body, Headers: l.Headers, ID: l.ID, Attempt: l.Attempts}
}
