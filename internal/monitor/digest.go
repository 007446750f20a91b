package monitor

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/monitor/witness"
)

const (
	// A digest is repeated even if nothing has changed, and is forgotten when
	// several repeats are missing.
	digestRepeat = 10 * time.Second
	digestLife   = 3 * digestRepeat
	// maxForwarded bounds the reports that wait for the next digest. More are dropped.
	maxForwarded = 1024
	// reachRate is how many tenants' counts for an edge are worth going through each second.
	reachRate = 100
)

// A digest is what one gateway knows and the others cannot: an edge reports to
// one gateway only, and an agent has its link with one.
type digest struct {
	Reports []forwardedReport `json:"reports,omitempty"`
	// Headerless are the sources that have sent traffic with no header since the last digest.
	// The key is fixed, because gateways of two releases meet in a rolling upgrade.
	Headerless   []netip.Addr           `json:"doubts,omitempty"`
	Use          map[string]use         `json:"use,omitempty"` // by edge
	Publications map[string]Publication `json:"publications,omitempty"`
	// SameReach says that Use leaves out each Reach, for which the last digest's stands.
	SameReach bool `json:"same_reach,omitempty"`

	at time.Time // when it was made or heard
}

type forwardedReport struct {
	Source netip.Addr      `json:"source"`
	Report *witness.Report `json:"report"`
}

// use is what one gateway's agents make of an edge.
type use struct {
	Agents    int         `json:"agents"`
	Reach     []Reach     `json:"reach,omitempty"`
	Remaining []Straggler `json:"remaining,omitempty"`
}

// A recount spaces out the counting by tenant, whose cost grows with the fleet. With
// few tenants it is due all the time.
type recount struct{ next time.Time }

func (r *recount) due() bool { return !time.Now().Before(r.next) }

func (r *recount) done(uses map[string]use) {
	counts := 0
	for _, u := range uses {
		counts += len(u.Reach)
	}
	r.next = time.Now().Add(min(time.Duration(counts/reachRate)*time.Second, digestRepeat))
}

// keepReach returns uses with the counts by tenant that were in before.
func keepReach(uses, before map[string]use) map[string]use {
	kept := map[string]use{}
	maps.Copy(kept, uses)
	for edge, old := range before {
		u := kept[edge]
		u.Reach = old.Reach
		kept[edge] = u
	}
	return kept
}

// sharing is the state of the exchange of digests. The monitor's mutex guards it.
type sharing struct {
	wanted     bool // somebody asks for digests
	reports    []forwardedReport
	headerless map[netip.Addr]bool
	heard      map[string]digest // by gateway
}

// forward keeps a report that has counted here for the next digest.
func (m *Monitor) forward(source netip.Addr, report *witness.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := &m.sharing; s.wanted && len(s.reports) < maxForwarded {
		s.reports = append(s.reports, forwardedReport{source, report})
	}
}

// Digest returns the news for the monitors of other gateways, or "" if there is
// none. Only the gateway that publishes DNS tells how that is going. Calls must not
// overlap.
func (m *Monitor) Digest(publishes bool) string {
	due := m.retell.due()
	d := digest{Use: m.uses(due), SameReach: !due}
	if due {
		m.retell.done(d.Use)
	}
	m.mu.Lock()
	s := &m.sharing
	s.wanted, d.Reports, d.Headerless = true, s.reports, slices.Collect(maps.Keys(s.headerless))
	s.reports = nil
	clear(s.headerless)
	if publishes {
		d.Publications = maps.Clone(m.publications)
	}
	m.mu.Unlock()

	state := digest{Use: d.Use, Publications: d.Publications, at: m.told.at}
	if len(d.Reports)+len(d.Headerless) == 0 && reflect.DeepEqual(state, m.told) && time.Since(state.at) < digestRepeat {
		return ""
	}
	state.at = time.Now()
	m.told = state
	text, _ := json.Marshal(d) // it has only strings, times and numbers that came as JSON
	return string(text)
}

// Learn takes up another gateway's digest.
func (m *Monitor) Learn(gateway, text string) {
	d := digest{at: time.Now()}
	if err := json.Unmarshal([]byte(text), &d); err != nil {
		m.log.Warn("unreadable news from another gateway", "error", err)
		return
	}
	m.mu.Lock()
	for _, source := range d.Headerless {
		m.headerless[source] = d.at
	}
	maps.Copy(m.publications, d.Publications)
	if d.SameReach {
		d.Use = keepReach(d.Use, m.sharing.heard[gateway].Use)
	}
	m.sharing.heard[gateway] = digest{Use: d.Use, at: d.at}
	m.mu.Unlock()
	for _, h := range d.Reports {
		if h.Report != nil {
			m.accept(h.Source, h.Report, d.at.Add(-h.Report.Age))
		}
	}
}

// Forget drops what a gateway that has gone said of its agents.
func (m *Monitor) Forget(gateway string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sharing.heard, gateway)
}

// clusterUses is like uses, and counts the agents of other gateways in. The caller
// holds counting.
func (m *Monitor) clusterUses() map[string]use {
	m.mu.Lock()
	heard := slices.Collect(maps.Values(m.sharing.heard))
	m.mu.Unlock()
	due, parts := m.recount.due(), map[string][]use{}
	for _, d := range append(heard, digest{Use: m.uses(due), at: time.Now()}) {
		for edge, u := range d.Use {
			if !due {
				u.Reach = nil
			}
			if time.Since(d.at) < digestLife {
				parts[edge] = append(parts[edge], u)
			}
		}
	}
	uses := map[string]use{}
	for edge, all := range parts {
		uses[edge] = sum(all)
	}
	if !due {
		return keepReach(uses, m.counted)
	}
	m.counted = uses
	m.recount.done(uses)
	return uses
}

func sum(parts []use) (u use) {
	tenants := map[string]Reach{}
	for _, part := range parts {
		u.Agents, u.Remaining = u.Agents+part.Agents, append(u.Remaining, part.Remaining...)
		for _, r := range part.Reach {
			tenants[r.Tenant] = tenants[r.Tenant].plus(r)
		}
	}
	slices.SortFunc(u.Remaining, func(a, b Straggler) int { return cmp.Compare(a.Agent, b.Agent) })
	u.Reach, u.Remaining = listReach(maps.All(tenants)), u.Remaining[:min(len(u.Remaining), maxStragglers)]
	return u
}
