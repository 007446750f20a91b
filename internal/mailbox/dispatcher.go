package mailbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/handling"
	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	defaultMaxFailures = 15
	// maxHandlers is how many queues one handler runs on at once.
	maxHandlers = 256
	// A window starts at one message, and doubles up to maxWindow while the
	// handler gets through it within quickTurn. So a quick handler shares its
	// syncs, and a slow one has an exact Attempt even after a crash.
	maxWindow = 256
	quickTurn = 50 * time.Millisecond
	// maxTurn is when a turn starts no further handler. Other queues then get its
	// worker, and its own is looked at again, in case its agent has been revoked.
	maxTurn = 250 * time.Millisecond
	// After a pause of many queues they resume within spread, and the one that
	// caused it comes last, so that it cannot starve them by causing another.
	spread = 250 * time.Millisecond
)

// MaxRest is how many queues the handler of [Mailbox.HandleRest] runs on at once,
// so that a fleet's backlog does not flood a webhook. The others wait here and
// not in the handler, where neither a pause nor a TTL would hold them back.
const MaxRest = 32

// Postponed is a handler's error that is no fault of the message. The message
// is tried again later, for as long as it takes, even by a handler that is not
// repeatable: so that one must have done nothing.
type Postponed struct {
	Err error
	// After is the least time to wait.
	After time.Duration
	// Tenant makes the handler's other queues of the same tenant wait too. For this,
	// the agents that have no tenant are one.
	Tenant bool
	// Everything makes all its other queues wait.
	Everything bool
}

func (p *Postponed) Error() string { return p.Err.Error() }

// Unwrap returns the cause.
func (p *Postponed) Unwrap() error { return p.Err }

// A dispatcher runs one handler on the queues that it consumes.
type dispatcher struct {
	roundRobin
	box     *Mailbox
	handler holdfast.Handler
	policy  option.Handler
	pauses  pauses
	// window is that of the latest turn, with which a queue that was dry begins.
	window atomic.Int64
}

// pauses say until when a handler's queues must wait.
type pauses struct {
	mu       sync.Mutex
	all      time.Time
	byTenant map[string]time.Time
}

// left returns how long a tenant's queues have yet to wait.
func (p *pauses) left(tenant string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(time.Until(p.all), time.Until(p.byTenant[tenant]), 0)
}

// extend pauses a tenant's queues, or everybody's, for at least d.
func (p *pauses) extend(tenant string, everybody bool, d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(p.byTenant, func(_ string, end time.Time) bool { return end.Before(now) })
	switch end := now.Add(d); {
	case everybody && end.After(p.all):
		p.all = end
	case !everybody && end.After(p.byTenant[tenant]):
		p.byTenant[tenant] = end
	}
}

// Handle makes h the consumer of a topic, until Close.
func (b *Mailbox) Handle(topic string, h holdfast.Handler, options ...holdfast.HandlerOption) error {
	policy := option.Sum(options)
	if h == nil {
		return refuse(holdfast.Invalid, "the handler of %q is nil", topic)
	}
	if policy.MaxFailures < 0 {
		return refuse(holdfast.Invalid, "the handler of %q has a negative MaxFailures", topic)
	}
	if err := b.register(topic, b.newDispatcher(h, policy, maxHandlers)); err != nil {
		return err
	}
	b.announceStoredSoon(topic)
	return nil
}

// HandleRest gives h the topics that have no consumer, for as long as they
// have none. Calls after the first do nothing.
func (b *Mailbox) HandleRest(h holdfast.Handler) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fallback == nil {
		b.fallback = b.newDispatcher(h, option.Handler{}, MaxRest)
		b.announceStoredSoon("")
	}
}

func (b *Mailbox) newDispatcher(h holdfast.Handler, policy option.Handler, queues int) *dispatcher {
	policy.MaxFailures = cmp.Or(policy.MaxFailures, defaultMaxFailures)
	if policy.NotRepeatable {
		policy.MaxFailures = 1
	}
	d := &dispatcher{box: b, handler: h, policy: policy, pauses: pauses{byTenant: map[string]time.Time{}}}
	d.roundRobin = roundRobin{tasks: &b.tasks, limit: queues, shared: true, turn: d.turn}
	return d
}

func (d *dispatcher) turn(s *slot) next {
	b := d.box
	if pause := d.pauses.left(s.tenant); pause > 0 {
		return again(pause + rand.N(spread))
	}
	term := b.term()
	if !b.mayStart(term) {
		return next{} // Reclaim follows, here or elsewhere
	}
	held, later := b.hold(s.queue, d)
	if !held {
		return next{later, handover}
	}
	defer b.release(s.queue)

	c := claim{queue: s.queue, tenant: s.tenant, limit: cmp.Or(s.window, int(d.window.Load()), 1), as: store.RunningAlone, maxFailures: d.policy.MaxFailures}
	if d.policy.NotRepeatable {
		c.limit, c.as = 1, store.RunningOnce
	}
	s.window = 1
	rechecks := b.rechecks.Load()
	from, letters, err := b.claim(b.ctx, c)
	if errors.Is(err, errQueueTaken) || errors.Is(err, errWithheld) {
		return next{}
	}
	if errors.Is(err, errLeased) {
		return again(leasePoll)
	}
	if err != nil {
		b.trouble("taking messages for a handler", err)
		s.failures++
		return again(cooldown(s.failures, 0))
	}
	if len(letters) == 0 {
		return next{}
	}
	s.tenant = from.Tenant
	mayStart := func() bool {
		return b.ctx.Err() == nil && b.mayStart(term) && b.rechecks.Load() == rechecks && d.pauses.left(from.Tenant) == 0
	}

	// The handler has a goroutine of its own, so that it does not wait for
	// syncs, and no outcome waits for a later message to be handled.
	verdicts := make(chan verdict, len(letters))
	var rest time.Duration
	go func() {
		defer close(verdicts)
		began := time.Now()
		if rest = d.run(s, from, letters, mayStart, verdicts); rest == 0 && time.Since(began) < quickTurn {
			s.window = min(max(2*len(letters), c.limit), maxWindow)
		}
		d.window.Store(int64(s.window))
	}()
	if !b.settle(from, s.queue, verdicts) {
		return next{}
	}
	return again(rest)
}

// run gives every letter a verdict, and returns how long the queue must rest.
func (d *dispatcher) run(s *slot, from store.Account, letters []store.Letter, mayStart func() bool, verdicts chan<- verdict) (rest time.Duration) {
	ctx, began := context.WithValue(d.box.ctx, senderKey{d.box}, from), time.Now()
	var reply []byte
	ctx = handling.WithReply(ctx, &reply)
	stopped := false
	for _, l := range letters {
		var v verdict
		switch stopped = stopped || rest > 0 || time.Since(began) > maxTurn || !mayStart(); {
		case stopped:
			l.Attempts-- // it was claimed, but never seen
			v = verdict{letter: l}
		case expired(l):
			v = verdict{letter: l, fate: holdfast.Expired}
		default:
			reply = nil
			err := d.call(ctx, message(from, l))
			if errors.Is(err, ErrStillRunning) {
				continue
			}
			if v, rest = d.judge(s, from, l, err); v.fate == holdfast.Handled {
				v.letter = withReply(v.letter, reply)
			}
		}
		verdicts <- v
	}
	return rest
}

func (d *dispatcher) call(ctx context.Context, m holdfast.Message) (err error) {
	defer func() {
		if p := recover(); p != nil {
			d.box.log.Error("a handler panicked", "topic", m.Topic, "id", m.ID, "panic", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return d.handler(ctx, m)
}

// judge turns what a handler returned into a verdict and a rest.
func (d *dispatcher) judge(s *slot, from store.Account, l store.Letter, err error) (verdict, time.Duration) {
	if err == nil {
		s.failures = 0
		return verdict{letter: l, fate: holdfast.Handled}, 0
	}
	l.Error = oneLine(err.Error())
	s.failures++
	if p, ok := errors.AsType[*Postponed](err); ok {
		rest := cooldown(s.failures, p.After)
		if p.Tenant || p.Everything {
			d.pauses.extend(from.Tenant, p.Everything, cooldown(1, p.After))
			rest = max(rest, d.pauses.left(from.Tenant)+2*spread)
		}
		d.box.log.Warn("a message is kept for later", "id", l.ID, "agent", from.Name, "topic", l.Topic, "retry_in", rest.Round(time.Millisecond), "error", err)
		return verdict{letter: l}, rest
	}
	if d.box.ctx.Err() != nil { // Close cut it short
		if d.policy.NotRepeatable {
			return verdict{letter: l, fate: holdfast.Interrupted}, 0
		}
		return verdict{letter: l}, 0
	}
	v := failure(l, l.Error, d.policy.MaxFailures)
	if _, permanent := errors.AsType[handling.Permanent](err); permanent {
		v.fate = holdfast.Failed
	}
	if v.fate != "" {
		v.cause = err
		return v, 0
	}
	d.box.log.Warn("a handler failed, and will run again", "id", l.ID, "agent", from.Name, "topic", l.Topic, "attempt", l.Attempts, "error", err)
	return v, pace.Redo(v.letter.Failures, rand.Float64())
}

// settle records verdicts as they come, as many to a sync as are ready. The channel has
// a place for each. It reports whether the queue may have more to handle, which is false
// too if the mailbox closed before they were all on disk.
func (b *Mailbox) settle(from store.Account, l queue, verdicts <-chan verdict) bool {
	var batch []verdict
	more := true
	for left := cap(verdicts); ; {
		if len(batch) == 0 {
			select {
			case v, ok := <-verdicts:
				if !ok {
					return more
				}
				batch = append(batch, v)
			case <-b.abandon:
				return false
			}
		}
		var n int
		apply := func(tx *store.MailTx) {
			for range len(verdicts) {
				batch = append(batch, <-verdicts)
			}
			for n = 0; n < tx.Portion(len(batch)) && (n == 0 || !tx.ShouldYield()); {
				n += recordFirst(tx, batch[n:tx.Portion(len(batch))])
			}
			if more = n < left || !tx.IsEmpty(l); !more {
				tx.Leave(l)
			}
		}
		// Giving up would run the handler again, which only a crash may cause.
		if !b.keepTrying("recording what a handler did", func() error { return b.record(from, apply) }) {
			return false
		}
		b.recorded(from, batch[:n])
		batch, left = batch[n:], left-n
	}
}

// recordFirst records the first of some verdicts, with those after it that have the same
// fate if it is a common one. It returns how many.
func recordFirst(tx *store.MailTx, verdicts []verdict) int {
	first, n := verdicts[0], 1
	for n < len(verdicts) && verdicts[n].fate == first.fate && (first.fate == holdfast.Handled || first.fate == "") {
		n++
	}
	if first.fate == holdfast.Handled {
		letters := make([]store.Letter, n)
		for i := range letters {
			letters[i] = verdicts[i].letter
		}
		tx.FinishHandled(letters)
	} else if tx.Holds(first.letter.Queue) { // once a queue has passed to another gateway, only success is still news
		for _, v := range verdicts[:n] {
			v.record(tx)
		}
	}
	return n
}
