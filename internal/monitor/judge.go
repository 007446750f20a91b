package monitor

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/monitor/verdict"
	"github.com/holdfast/holdfast/internal/monitor/witness"
	"github.com/holdfast/holdfast/internal/store"
)

// judge brings the verdicts, the snapshot and the agents' advice up to date.
func (m *Monitor) judge() *Snapshot {
	m.counting.Lock()
	uses := m.clusterUses()
	m.mu.Lock()
	before, s := m.snapshot, m.takeSnapshot(time.Now(), uses)
	m.snapshot = s
	close(m.changed)
	m.changed = make(chan struct{})
	m.mu.Unlock()
	m.counting.Unlock()

	m.fleet.advise(s)
	if before != nil {
		m.logChanges(before, s)
	}
	return s
}

func (m *Monitor) takeSnapshot(now time.Time, uses map[string]use) *Snapshot {
	s := &Snapshot{
		At: now, Ready: m.ready, Settling: m.settling(now),
		Interval: m.pace.interval, Round: m.pace.rounds(1),
		Edges:     make([]Edge, len(m.edges)),
		Witnesses: []Witness{{Name: verdict.Gateway, Site: m.cfg.Site}},
	}
	carriers := make(map[string]int)
	for i, e := range m.edges {
		s.Edges[i] = Edge{Edge: e.Edge, History: e.history}
		u := uses[e.Name]
		s.Edges[i].Agents, s.Edges[i].Reach, s.Edges[i].Remaining = u.Agents, u.Reach, u.Remaining
		carriers[e.Name] = s.Edges[i].Agents
		s.Witnesses = append(s.Witnesses, Witness{Name: e.Name, Site: e.Site})
	}

	ev := m.evidence(now, s.Settling, carriers)
	result := verdict.Judge(ev)
	for i, e := range m.edges {
		v := result.Verdicts[e.Name]
		if v.State != e.State || e.since.IsZero() {
			e.since = now
		}
		if e.Verdict = v; !v.State.Bad() {
			e.before = v
		}
		s.Edges[i].Verdict, s.Edges[i].Since = v, e.since
		s.Edges[i].Health, s.Edges[i].HealthSince, s.Edges[i].dead = v.State, e.since, verdict.Dead(v)
		if report := e.report; !report.At.IsZero() {
			if report.Stale = ev.Edges[i].Silence != ""; report.Stale && verdict.Dead(v) {
				report.Load = witness.Load{}
			}
			s.Edges[i].Report = &report
		}
	}
	for i := range s.Witnesses {
		w := &s.Witnesses[i]
		w.Distrusted, w.Sees = result.Distrusted[w.Name], make(map[string]Sight)
		for _, e := range m.edges {
			if sight, ok := e.seenBy[w.Name]; ok {
				_, counts := ev.Runs[verdict.Path{From: w.Name, To: e.Name}]
				sight.Stale = !counts
				w.Sees[e.Name] = sight
			}
		}
	}
	s.Routes = m.routes(s.Edges)
	for i := range s.Edges {
		s.Edges[i].showDrain(now)
	}
	return s
}

// Stopped returns what can be said of the registered edges while no gateway is
// running: the rotation that the next one will start with.
func Stopped(registered []store.Edge) *Snapshot {
	m := New(Config{})
	m.register(registered)
	s := m.judge()
	for i, e := range s.Edges {
		if s.Edges[i].HealthSince = (time.Time{}); e.Drain.IsZero() {
			s.Edges[i].Since = time.Time{}
		}
		switch {
		case e.Health.Bad():
			s.Edges[i].Detail = "when the gateway stopped: " + e.Detail
		default:
			s.Edges[i].Detail, s.Edges[i].Advice = "the gateway is not running", ""
		}
	}
	return s
}

func (m *Monitor) logChanges(before, after *Snapshot) {
	for _, e := range after.Edges {
		was, ok := before.Edge(e.Name)
		if !ok || was.Status() == e.Status() {
			continue
		}
		// Warnings are rationed, and the record of states must be whole.
		m.log.Info("edge changed state", "edge", e.Name, "state", e.Status(), "detail", e.Detail)
		if e.Status().Bad() && !was.Status().Bad() {
			m.log.Warn("edge has failed", "edge", e.Name, "state", e.Status(), "advice", e.Advice)
		}
	}
	if !after.Ready {
		return
	}
	for _, r := range after.Routes {
		var was Route
		if i := slices.IndexFunc(before.Routes, func(old Route) bool { return old.Name == r.Name }); i >= 0 && before.Ready {
			was = before.Routes[i]
		}
		if !before.Ready {
			m.log.Info("starting with a rotation", "route", r.Name, "rotation", r.Rotation)
		} else if !slices.Equal(was.Rotation, r.Rotation) {
			m.log.Info("rotation changed", "route", r.Name, "rotation", r.Rotation)
		}
		if r.Warning != "" && r.Warning != was.Warning {
			m.log.Warn("route has no good edge", "route", r.Name, "warning", r.Warning)
		}
		if r.Advice != "" && r.Advice != was.Advice && r.Publication == nil {
			m.log.Warn("DNS differs from the rotation", "route", r.Name, "advice", r.Advice)
		}
	}
}
