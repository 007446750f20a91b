// Package alert tells people when an edge or a route gets into trouble, and when
// it recovers. It compares the monitor's snapshot with what each channel was last
// told, so nothing is queued, and a restart repeats nothing.
package alert

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/logs"
	"github.com/holdfast/holdfast/internal/monitor"
	"github.com/holdfast/holdfast/internal/verdict"
)

const (
	sendTimeout = 30 * time.Second
	minBackoff  = time.Second
	maxBackoff  = 5 * time.Minute
)

// An Alert is one change.
type Alert struct {
	// ID is the same in each attempt to send it.
	ID string    `json:"id"`
	At time.Time `json:"time"`
	// Subject is "edge NAME", "route HOST" or "DNS for HOST".
	Subject   string `json:"subject"`
	State     string `json:"state"`
	Recovered bool   `json:"recovered"`
	Reason    string `json:"reason"`
	Advice    string `json:"advice,omitempty"`
}

// Title sums the alert up in a line.
func (a Alert) Title() string {
	if a.Recovered {
		return fmt.Sprintf("Resolved: %s is %s", a.Subject, a.State)
	}
	return fmt.Sprintf("%s is %s", a.Subject, a.State)
}

// Text is the whole alert for people.
func (a Alert) Text() string {
	text := a.Title() + "\n"
	if a.Reason != "" {
		text += "\nReason: " + a.Reason + "\n"
	}
	if a.Advice != "" {
		text += "Advice: " + a.Advice + "\n"
	}
	return text
}

// A Channel delivers alerts. Its name is its key in the ledger.
type Channel interface {
	fmt.Stringer
	Send(ctx context.Context, a Alert) error
}

// A Ledger remembers, by subject, the troubles that a channel was told of.
type Ledger interface {
	OpenAlerts(ctx context.Context, channel string) (map[string]string, error)
	SetOpenAlert(ctx context.Context, channel, subject, state string) error
}

// Config describes the alerts of one channel. Only Logger is optional.
type Config struct {
	// Snapshot is [monitor.Monitor.Snapshot].
	Snapshot func() (*monitor.Snapshot, <-chan struct{})
	Ledger   Ledger
	Channel  Channel
	Logger   *slog.Logger
}

type sender struct {
	Config
	told    map[string]string // nil until read from the ledger
	unsaved map[string]string // told, but not yet in the ledger
	pending map[string]Alert  // changes that wait to be sent
}

// Run sends alerts until ctx ends. No failure stops it. Only one Run at a time
// may serve a channel, and another may take over from the ledger.
func Run(ctx context.Context, cfg Config) {
	cfg.Logger = logs.Limit(cfg.Logger)
	s := &sender{Config: cfg, unsaved: make(map[string]string)}
	var backoff time.Duration
	for {
		snapshot, changed := cfg.Snapshot()
		var retry <-chan time.Time
		if err := s.step(ctx, snapshot); err == nil {
			backoff = 0
		} else if ctx.Err() == nil {
			backoff = min(max(2*backoff, minBackoff), maxBackoff)
			changed, retry = nil, time.After(backoff)
			cfg.Logger.Warn("cannot send alerts", "channel", cfg.Channel.String(), "err", logs.Printable(err.Error()), "retry", backoff)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (s *sender) step(ctx context.Context, snapshot *monitor.Snapshot) (err error) {
	if !snapshot.Ready {
		return nil
	}
	if s.told == nil {
		told, err := s.Ledger.OpenAlerts(ctx, s.Channel.String())
		if err != nil {
			return err
		}
		s.told = told
	}
	before := s.pending
	s.pending = changes(snapshot, s.told)
	for subject, a := range s.pending {
		a.ID, a.At = rand.Text(), snapshot.At
		if earlier, ok := before[subject]; ok && earlier.State == a.State {
			a.ID, a.At = earlier.ID, earlier.At
		}
		s.pending[subject] = a
	}
	for _, subject := range slices.Sorted(maps.Keys(s.pending)) {
		// Votes come in over one round, so a state that lasts no longer is a step
		// on the way to another.
		if a := s.pending[subject]; snapshot.At.Sub(a.At) > snapshot.Round.Duration() {
			if err := s.send(ctx, a); err != nil {
				return err
			}
		}
	}
	for subject, state := range s.unsaved {
		if err := s.Ledger.SetOpenAlert(ctx, s.Channel.String(), subject, state); err != nil {
			return err
		}
		delete(s.unsaved, subject)
	}
	return nil
}

func (s *sender) send(ctx context.Context, a Alert) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err := s.Channel.Send(ctx, a); err != nil {
		return err
	}
	s.Logger.Info("sent an alert", "channel", s.Channel.String(), "title", a.Title())
	delete(s.pending, a.Subject)
	s.told[a.Subject], s.unsaved[a.Subject] = a.State, a.State
	if a.Recovered {
		delete(s.told, a.Subject)
		s.unsaved[a.Subject] = ""
	}
	return nil
}

// changes returns, by subject, what is news to someone who knows told.
func changes(s *monitor.Snapshot, told map[string]string) map[string]Alert {
	all := conditions(s)
	for subject := range told {
		if _, ok := all[subject]; !ok {
			all[subject] = Alert{Subject: subject, State: "no longer monitored", Recovered: true}
		}
	}
	maps.DeleteFunc(all, func(subject string, a Alert) bool {
		state, open := told[subject]
		// While the monitor settles, good news may only be lack of evidence.
		return a.State == "" || a.State == state || a.Recovered && (!open || s.Settling)
	})
	return all
}

// conditions returns how everything stands. What is in no trouble is Recovered,
// and what is not known has no State.
func conditions(s *monitor.Snapshot) map[string]Alert {
	all := make(map[string]Alert)
	add := func(a Alert) { all[a.Subject] = a }
	for _, e := range s.Edges {
		// An edge that is still being set up, or has no reporter, is no news.
		trouble := len(e.Proven) > 0 && (e.State.Bad() || e.State == verdict.Disputed || e.State == verdict.NoData && e.Report != nil)
		a := Alert{Subject: "edge " + e.Name, State: string(e.State), Recovered: !trouble, Reason: e.Detail}
		if trouble {
			a.Advice = e.Advice
		}
		add(a)
	}
	for _, r := range s.Routes {
		if subject := "route " + r.Name; r.Warning != "" {
			add(Alert{Subject: subject, State: "without a good edge", Reason: r.Warning, Advice: "repair an edge, or add one"})
		} else {
			add(Alert{Subject: subject, State: "served", Recovered: true})
		}
		switch subject := "DNS for " + r.Name; {
		case r.Publication != nil && r.Publication.Failure != "":
			add(Alert{Subject: subject, State: "failing", Reason: r.Publication.Failure, Advice: r.Advice})
		case r.Publication == nil && (r.DNS == nil || r.DNS.Failure != ""):
			add(Alert{Subject: subject})
		case r.Advice != "" && (r.Publication == nil || r.Publication.DryRun):
			add(Alert{Subject: subject, State: "out of date", Reason: "its records differ from the rotation", Advice: r.Advice})
		default:
			add(Alert{Subject: subject, State: "up to date", Recovered: true})
		}
	}
	return all
}
