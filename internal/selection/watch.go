package selection

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/selection/rank"
	"github.com/holdfast/holdfast/internal/wire/probe"
)

// How many measurements may start between rounds. A name whose answer changes
// with every lookup must not turn every dial into one.
const measurementBurst = 3

// A watcher looks for a better edge. It is the only source of rankings and offers.
type watcher struct {
	*Dialer
	// A measurement that leaves a question open is repeated after pause rounds,
	// of which waited have passed. The pause doubles, since some paths are always
	// noisy. It is 0 while there is no question.
	pause, waited int
	// No round comes before restUntil, which keeps such a measurement from being
	// confirmed by another in the same busy moment.
	restUntil time.Time
	// barred is when a proxy that serves the name last let no probe through.
	// Each further try would be one more denial in its owner's log.
	barred time.Time
}

func (d *Dialer) watch() {
	w := watcher{Dialer: d}
	budget := rate.NewLimiter(rate.Every(d.cfg.FailbackInterval), measurementBurst)
	next := time.Now().Add(rand.N(d.cfg.FailbackInterval))
	for {
		select {
		case <-d.changed:
			if s, ok := w.choice(); ok && s.unranked() && budget.Allow() {
				w.measure(s)
			}
		case <-time.After(max(time.Until(next), time.Until(w.restUntil))):
			w.round()
			next = time.Now().Add(rand.N(d.cfg.FailbackInterval))
		case <-d.ctx.Done():
			return
		}
	}
}

// choice returns the state, and whether there is anything to choose by probing.
// A single candidate needs no probe: if it is not the edge in use, it is offered.
func (w *watcher) choice() (state, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.state
	if s.Edge == byName {
		return s, w.used && len(s.Candidates) > 1 && rank.Expired(w.barred, time.Now())
	}
	if w.used && len(s.Candidates) == 1 && s.Candidates[0] != s.Edge && !slices.Contains(w.failedLately(), s.Candidates[0]) {
		w.offer(s.Candidates[0])
	}
	return s, w.used && len(s.Candidates) > 1
}

// round resolves the name, and then measures all edges or probes a few.
func (w *watcher) round() {
	select {
	case <-w.resolve().done:
	case <-w.ctx.Done():
		return
	}
	select {
	case <-w.changed: // this round deals with it
	default:
	}
	s, ok := w.choice()
	if !ok {
		return
	}
	w.waited++
	due := w.pause > 0 && w.waited >= w.pause || s.unranked() || rank.Expired(s.Measured, time.Now())
	if due || !w.failBack(s) {
		w.measure(s)
	}
}

// failBack probes the edges above the one in use, and those that were down when
// they were measured. It reports false if the answers contradict the ranking.
func (w *watcher) failBack(s state) bool {
	above := s.Ranking.Above(s.Edge)
	edges := slices.Concat(above, s.Ranking.Unanswered())
	times := make([]time.Duration, len(edges))
	steady := make([]bool, len(edges))
	var probes sync.WaitGroup
	for i, edge := range edges {
		probes.Go(func() {
			// A silent edge must not hold up rounds that are meant to be frequent.
			times[i] = w.probe(edge, max(w.cfg.FailbackInterval, 2*s.Ranking.Stagger(edge)))
			w.mu.Lock()
			defer w.mu.Unlock()
			steady[i] = times[i] > 0 && w.holds(s) && w.streaks.Succeed(edge, time.Now(), w.cfg.FailbackInterval)
		})
	}
	probes.Wait()

	for i, edge := range edges {
		if s.Ranking.Outdated(s.Edge, rank.Edge{Addr: edge, Handshake: times[i]}) {
			return false
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, edge := range above {
		// The streak is gone if the edge has failed a trial since its probe.
		if _, unbroken := w.streaks[edge]; steady[i] && unbroken {
			w.offer(edge)
			break
		}
	}
	return true
}

// holds reports whether a decision made from s still applies. The caller holds mu.
func (w *watcher) holds(s state) bool {
	return s.Edge == w.state.Edge && slices.Equal(s.Candidates, w.state.Candidates)
}

// probe returns the handshake time through edge, or 0 if it did not answer
// within limit or trialTimeout.
func (w *watcher) probe(edge netip.AddrPort, limit time.Duration) time.Duration {
	ctx, cancel := context.WithTimeout(w.ctx, min(limit, trialTimeout))
	defer cancel()
	// Small segments cost a handshake nothing, and get it through any path on which
	// a race could win.
	result, err := probe.Run(sock.WithSmallSegments(ctx), w.dial, edge.String(), w.cfg.TLS)
	w.log.Debug("probed an edge", "edge", edge, "connect", result.Connect, "handshake", result.Handshake, "error", err)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		delete(w.failed, edge)
		if w.way().Transport != holdfast.TransportTLS {
			result.Handshake += result.Connect // which covers the outer handshake, as a trial does
		}
		// A coarse clock can read 0, and a stalled process more than the deadline.
		return min(max(result.Handshake, 1), trialTimeout)
	}
	if edge != w.state.Edge { // one lost probe says little against a working carrier
		w.distrust(edge)
	}
	return 0
}
