package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
)

// The topics, named for their handlers.
const (
	repeatable    = "repeatable"
	notRepeatable = "once"
)

// A queue is one agent's messages on one topic in one direction.
type queue struct {
	agent, topic string
	upward       bool
}

// A letter is the ledger's record of a message.
type letter struct {
	body  []byte
	takes time.Duration // to handle
	fails bool          // on its first run
	sent  time.Time
	id    string
	runs  []*handling
}

// A handling is one run of a handler.
type handling struct {
	by              *process
	began           time.Time
	attempt         int
	over, succeeded bool
}

// inDoubt reports whether a crash or a lost lease may have left it unrecorded.
func (h *handling) inDoubt() bool {
	return h.by.killed.Load() || h.by.adrift.since(h.began.Add(-aftermath))
}

func (l *letter) succeeded() bool {
	return slices.ContainsFunc(l.runs, func(h *handling) bool { return h.succeeded })
}

// identify reports whether id is the only one that the letter has had.
func (l *letter) identify(id string) bool {
	if l.id == "" {
		l.id = id
	}
	return l.id == id
}

// runMessages sends numbered messages, in bursts. It may stop early, since a later
// message could rescue one that is stuck.
func (s *storm) runMessages(ctx context.Context, r *rand.Rand, on queue, agent *station) {
	ctx, cancel := context.WithTimeout(ctx, upTo(r, 2*stormRounds*(roundLength+calmLength)))
	defer cancel()
	senders := s.gateways
	if on.upward {
		senders = []*station{agent}
	}
	for n := 0; rest(ctx, upTo(r, pick(r, []time.Duration{time.Millisecond, 20 * time.Second, time.Minute}))); n++ {
		m := holdfast.Message{Topic: on.topic, Key: fmt.Sprint(n), Body: fmt.Appendf(nil, "%d %+v %*s", n, on, r.IntN(1<<r.IntN(15)), "")}
		m.TTL = pick(r, []time.Duration{0, 30 * 24 * time.Hour}) // beyond any jump of a clock
		if !on.upward {
			m.Agent = on.agent
		}
		l := &letter{body: m.Body, takes: upTo(r, pick(r, []time.Duration{1, time.Second, 4 * time.Second})), fails: r.IntN(20) == 0, sent: time.Now()}
		s.ledger.mu.Lock()
		if s.ledger.letters == nil {
			s.ledger.letters = map[queue][]*letter{}
		}
		s.ledger.letters[on] = append(s.ledger.letters[on], l)
		s.ledger.mu.Unlock()
		for range pick(r, []int{1, 1, 1, 2}) {
			for !s.send(pick(r, senders).now(), m, l) && !s.t.Failed() {
				time.Sleep(time.Second)
			}
		}
	}
}

func (s *storm) send(from *process, m holdfast.Message, l *letter) (accepted bool) {
	began := time.Now()
	id, err := from.endpoint().Send(s.t.Context(), m)
	if err != nil {
		if !from.stopped(began) && (holdfast.ReasonOf(err) != holdfast.Busy || !from.adrift.since(began.Add(-aftermath))) {
			s.fail("%s cannot send: %v", from.name, err)
		}
		return false
	}
	s.ledger.mu.Lock()
	same := l.identify(id)
	s.ledger.mu.Unlock()
	if !same {
		s.fail("%s gave message %s on %q a second ID", from.name, m.Key, m.Topic)
	}
	return true
}

func (p *process) handle(_ context.Context, m holdfast.Message) error {
	on, ledger := queue{m.Agent, m.Topic, true}, &p.storm.ledger
	if p.agent != nil {
		on = queue{p.name, m.Topic, false}
	}
	var n int
	_, _ = fmt.Sscan(string(m.Body), &n)
	if p.dead.Load() {
		return errors.New("dead")
	}
	if p.gateway != nil && !slices.ContainsFunc(p.storm.agents, func(st *station) bool { return st.name == m.Agent && st.tenant == m.Tenant }) {
		p.storm.crossed("message", "%s takes %s to be of the tenant %q", p.name, m.Agent, m.Tenant)
	}

	ledger.mu.Lock()
	letters := ledger.letters[on]
	l, h := letters[n], &handling{by: p, began: time.Now(), attempt: m.Attempt}
	wrong := objection(letters, n, m)
	l.runs = append(l.runs, h)
	fails, repeat := l.fails && len(l.runs) == 1, len(l.runs) > 1
	ledger.mu.Unlock()
	if wrong != "" {
		p.storm.fail("%s was given message %d of %+v (attempt %d), but %s", p.name, n, on, m.Attempt, wrong)
	}
	if repeat {
		ledger.repeats.Add(1)
	}

	time.Sleep(l.takes)
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if h.over, h.succeeded = true, !fails && !p.dead.Load(); !h.succeeded {
		return errors.New("not this time")
	}
	return nil
}

// objection says why a handler must not now run on the nth of a queue's letters.
func objection(letters []*letter, n int, m holdfast.Message) string {
	l := letters[n]
	if !bytes.Equal(m.Body, l.body) || !l.identify(m.ID) {
		return "its body or its ID has changed"
	}
	for i, other := range letters {
		for _, h := range other.runs {
			if !h.over && !h.inDoubt() {
				return fmt.Sprintf("%s is still handling message %d", h.by.name, i)
			}
			if i > n && (len(l.runs) == 0 || !h.inDoubt()) {
				return fmt.Sprintf("%s has had message %d already", h.by.name, i)
			}
		}
		if i < n && m.Topic == repeatable && !other.succeeded() {
			return fmt.Sprintf("message %d has not been handled", i)
		}
	}
	for _, h := range l.runs {
		if m.Topic == notRepeatable || m.Attempt <= h.attempt || h.succeeded && !h.inDoubt() {
			return fmt.Sprintf("%s had it at %s (attempt %d)", h.by.name, clock(h.began), h.attempt)
		}
	}
	return ""
}

// checkFates waits until each message's sender knows what became of it, and
// compares that with what did.
func (s *storm) checkFates() {
	for _, agent := range s.agents {
		for _, topic := range []string{repeatable, notRepeatable} {
			s.checkQueue(queue{agent.name, topic, true}, agent, s.gateways)
			s.checkQueue(queue{agent.name, topic, false}, pick(s.r, s.survivors), []*station{agent})
		}
	}
}

func (s *storm) checkQueue(on queue, sender *station, receivers []*station) {
	for n, l := range s.ledger.letters[on] { // nothing is being sent
		var fate holdfast.Fate
		s.await(func() (wrong string) {
			var err error
			if fate, err = sender.now().endpoint().Fate(s.t.Context(), l.id); err != nil || fate == holdfast.Queued || fate == holdfast.Delivered {
				return fmt.Sprintf("message %d of %+v has been %q, %v", n, on, fate, err)
			}
			return ""
		})
		s.ledger.mu.Lock()
		runs, succeeded := len(l.runs), l.succeeded()
		s.ledger.mu.Unlock()
		troubled := slices.ContainsFunc(receivers, func(st *station) bool {
			return st.crashed.since(l.sent) || st.adrift.since(l.sent) || l.fails && st.stopped(l.sent)
		})
		switch {
		case fate == holdfast.Handled && succeeded:
		case fate == holdfast.Failed && on.topic == notRepeatable && l.fails && runs == 1:
		case fate == holdfast.Interrupted && on.topic == notRepeatable && troubled:
			s.ledger.interrupted.Add(1)
		default:
			s.fail("message %d of %+v is said to be %s after %d runs (one succeeded: %v)", n, on, fate, runs, succeeded)
		}
	}
}
