package selection

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/selection/rank"
)

const (
	// The first handshake of a process is slow for reasons of its own, so every
	// edge gets a second.
	surveyProbes = 2
	// Once the edge in use is measured, any faster one is too, give or take a
	// busy moment. A move does not wait for the rest.
	surveyGrace = 250 * time.Millisecond
	// Leaves room for two lost or disturbed probes among those that prove a gain.
	maxDuels = 5
	// By default that many rounds outlast a measurement anyway.
	maxPause = 256
)

// A reading is what the survey found out about one edge.
type reading struct {
	edge  netip.AddrPort
	times []time.Duration
}

// measure ranks all candidates afresh, and offers a clearly better one.
func (w *watcher) measure(s state) {
	samples := make(rank.Samples, len(s.Candidates))
	readings := make(chan reading, len(s.Candidates))
	for _, edge := range s.Candidates {
		samples[edge] = nil
		w.wg.Go(func() { readings <- w.survey(edge, edge == s.Edge) })
	}

	pending := len(s.Candidates)
	var enough <-chan time.Time
collect:
	for pending > 0 {
		select {
		case r := <-readings:
			pending--
			samples[r.edge] = r.times
			_, inDNS := samples[s.Edge]
			if enough == nil && len(r.times) > 0 && (r.edge == s.Edge || !inDNS) {
				enough = time.After(surveyGrace)
			}
		case <-w.changed:
			if w.overtaken(s) {
				return
			}
		case <-enough:
			break collect
		}
	}
	w.duel(samples, s.Edge)
	if w.overtaken(s) || w.ctx.Err() != nil {
		return
	}
	ranking := samples.Rank(s.Edge)
	if ranking == nil && s.Edge == byName {
		w.barred = time.Now()
		w.log.Info("the proxy lets no probe through; staying connected by name")
		return
	}
	if ranking == nil {
		w.log.Warn("no edge answered a probe; keeping the edge in use", "edge", s.Edge)
		return
	}
	w.adopt(ranking)
	w.propose(s, ranking)

	for range pending {
		if r := <-readings; len(r.times) > 0 {
			samples[r.edge] = r.times
			ranking = samples.Rank(s.Edge)
			w.adopt(ranking)
		}
	}
	_, unproved := samples.Challenger(s.Edge)
	if unproved || samples.Noisy(ranking[0].Addr) || !ranking.Settles(s.Ranking) {
		w.pause, w.waited = min(max(2*w.pause, 1), maxPause), 0
		w.restUntil = time.Now().Add(w.cfg.FailbackInterval / 10)
	} else {
		w.pause = 0
	}
	w.log.Info("measured the edges", "best", ranking[0].Addr, "handshake", ranking[0].Handshake,
		"edges", len(ranking), "unanswered", len(ranking.Unanswered()))
}

// overtaken reports whether a measurement from s has lost its premise, and if so
// has the watcher look again.
func (w *watcher) overtaken(s state) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.holds(s) {
		return false
	}
	wake.Up(w.changed)
	return true
}

// survey samples one edge. Only the edge in use gets a second chance, since
// nothing can be compared without it.
func (w *watcher) survey(edge netip.AddrPort, inUse bool) reading {
	r := reading{edge: edge}
	for range surveyProbes {
		if t := w.probe(edge, trialTimeout); t > 0 {
			r.times = append(r.times, t)
		} else if !inUse {
			break
		}
	}
	return r
}

// duel samples the edge in use and its challenger until the gain is confirmed or
// gone. They take turns: on a narrow link, parallel probes queue behind each other.
func (w *watcher) duel(samples rank.Samples, current netip.AddrPort) {
	for range maxDuels {
		challenger, ok := samples.Challenger(current)
		if !ok {
			return
		}
		for _, edge := range []netip.AddrPort{current, challenger} {
			if t := w.probe(edge, trialTimeout); t > 0 {
				samples[edge] = append(samples[edge], t)
			}
		}
	}
}

func (w *watcher) adopt(ranking rank.Ranking) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.Ranking, w.state.Measured = ranking, time.Now()
	wake.Up(w.unsaved)
}

// propose offers the best edge of a ranking that was measured from s.
func (w *watcher) propose(s state, ranking rank.Ranking) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.holds(s) {
		return
	}
	w.offer(netip.AddrPort{})
	best := ranking[0].Addr
	if _, failed := w.failed[best]; best == s.Edge || failed {
		return
	}
	// For an edge that is back from a failure, all this was only one round.
	recovering := s.Ranking.Covers(s.Candidates) &&
		(s.Ranking.Handshake(best) == 0 || slices.Contains(s.Ranking.Above(s.Edge), best))
	if steady := w.streaks.Succeed(best, time.Now(), w.cfg.FailbackInterval); steady || !recovering {
		w.offer(best)
	}
}
