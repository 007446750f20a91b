package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/monitor/verdict"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// overdueAfter gives the agent whose turn came last several tries.
	overdueAfter  = 30 * time.Second
	maxStragglers = 10
)

// A Straggler is an agent that is still on an edge when the period of its drain is over.
type Straggler struct {
	Agent  string `json:"agent"`
	Tenant string `json:"tenant"`
	// Why is the reason in words, as far as the gateway can tell.
	Why string `json:"why"`
}

// Works reports whether a probe has ever gone through the edge, and it has not died since.
func (e Edge) Works() bool { return len(e.Proven) > 0 && !e.Health.Bad() && !e.dead }

// replaces reports whether e can take over the agents of another edge on a route.
func (e Edge) replaces(other, route string) bool {
	return e.Name != other && e.Works() && e.Drain.IsZero() && slices.Contains(e.Routes, route)
}

// CanDrain fails with a [*store.LastEdgeError] if the edge works, and one of its routes
// has no other that does.
func (s *Snapshot) CanDrain(name string) error {
	drained, _ := s.Edge(name)
	for _, route := range drained.Routes {
		if drained.Works() && !slices.ContainsFunc(s.Edges, func(e Edge) bool { return e.replaces(name, route) }) {
			return fmt.Errorf("drain edge %s: %w", name, &store.LastEdgeError{Route: route})
		}
	}
	return nil
}

// Undrained says what has come of cancelling the edge's drain, in words that follow its name.
func (e Edge) Undrained() string {
	switch {
	case len(e.Proven) == 0:
		return "is no longer drained, but no probe through it has succeeded yet"
	case e.Health.Bad() || e.Health == verdict.Disputed:
		return fmt.Sprintf("is no longer drained, but is %s: %s", e.Health, e.Detail)
	}
	return "is back in service"
}

// showDrain lays the edge's drain, if it has one, over its verdict.
func (e *Edge) showDrain(now time.Time) {
	if e.Drain.IsZero() {
		return
	}
	e.Overdue = e.Agents > 0 && now.Sub(e.Drain.Until) > overdueAfter
	detail, advice := "its agents are told to move to other edges", ""
	switch {
	case e.Overdue:
		detail, advice = "its drain is overdue", "let its agents reach another edge, or stop it to cut them off"
		if len(e.Remaining) > 0 {
			detail += fmt.Sprintf(": %s stays because %s", e.Remaining[0].Agent, e.Remaining[0].Why)
		}
		if e.Agents > 1 {
			detail += fmt.Sprintf(", and %d agents remain in all", e.Agents)
		}
	case e.Agents == 0:
		detail = "it is drained"
	}
	if e.InRotation {
		detail, advice = detail+"; it is published because no edge is better", "repair another edge, or cancel the drain"
	}
	if e.Failing() {
		detail, advice = fmt.Sprintf("%s; it is also %s: %s", detail, e.Health, e.Detail), e.Advice
	}
	e.State, e.Since, e.Detail, e.Advice = verdict.Draining, e.Drain.From, detail, advice
}

// stragglers returns the first by name of the carriers through a drained edge.
func (f *fleet) stragglers(drained store.Edge, groups []map[*Carrier]struct{}) (list []Straggler) {
	var first []*Carrier
	for _, group := range groups {
		for c := range locked.All(&f.mu, group) {
			i, _ := slices.BinarySearchFunc(first, c, func(a, b *Carrier) int { return cmp.Compare(a.peer.Agent, b.peer.Agent) })
			first = slices.Insert(first, i, c)
			first = first[:min(len(first), maxStragglers)]
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range first {
		list = append(list, Straggler{c.peer.Agent, c.peer.Tenant, c.whyStays(drained)})
	}
	return list
}

func (c *Carrier) whyStays(drained store.Edge) string {
	routes := drained.Routes
	if slices.Contains(routes, c.peer.SNI) {
		routes = []string{c.peer.SNI}
	}
	var others int
	var reached, failed []string
	for _, e := range c.fleet.snapshot.Edges {
		if !slices.ContainsFunc(routes, func(route string) bool { return e.replaces(drained.Name, route) }) {
			continue
		}
		others++
		if said, tried := c.claims[e.Addresses[0]]; said.reached {
			reached = append(reached, e.Name)
		} else if tried {
			failed = append(failed, e.Name)
		}
	}
	switch {
	case others == 0:
		return "no other edge of its route works"
	case !c.dialled.IsValid():
		return "its proxy resolves the name, so it cannot choose an edge"
	case len(reached) > 0:
		return "it has yet to move, though it reached " + reached[0] + " when it last tried"
	case len(failed) > 0:
		return "it cannot reach " + strings.Join(failed, " or ")
	}
	return "it has found no other edge, so its DNS may give none"
}
