package monitor

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/monitor/verdict"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// adviceFor outlasts a gateway's restart. Advice that still holds is repeated
	// well before it expires.
	adviceFor    = 10 * time.Minute
	adviceRepeat = adviceFor / 3
)

// A warning is an edge that agents should avoid.
type warning struct {
	addresses []netip.AddrPort
	routes    []string
	drain     store.Drain // zero if it is only to be tried last
}

// advise tells every agent what follows from s, if that is news or is about to
// expire.
func (f *fleet) advise(s *Snapshot) {
	var warnings []warning
	for _, e := range s.Edges {
		if e.State.Bad() || e.State == verdict.Disputed || e.State == verdict.Draining {
			warnings = append(warnings, warning{e.Addresses, e.Routes, e.Drain})
		}
	}
	var due bool
	var recovered []netip.AddrPort
	f.mu.Lock()
	if f.snapshot == nil || !s.At.Before(f.snapshot.At) {
		if due = !slices.EqualFunc(warnings, f.warnings, warning.equal) || len(warnings) > 0 && s.At.After(f.repeatAt); due {
			f.repeatAt = s.At.Add(adviceRepeat)
		}
		recovered = f.noteRecoveries(s)
		f.snapshot, f.warnings = s, warnings
	}
	f.mu.Unlock()
	for _, edge := range recovered {
		f.doubtFailures(edge, s.At.Add(recoveryDoubt))
	}
	if due {
		for _, carrier := range locked.Keys(&f.mu, f.carriers) {
			carrier.advise()
		}
	}
}

func (w warning) equal(other warning) bool {
	return slices.Equal(w.addresses, other.addresses) && slices.Equal(w.routes, other.routes) &&
		w.drain.From.Equal(other.drain.From) && w.drain.Until.Equal(other.drain.Until)
}

// advise names only edges of the agent's own route.
func (c *Carrier) advise() {
	c.advising.Lock()
	defer c.advising.Unlock()
	c.fleet.mu.Lock()
	warnings := c.fleet.warnings
	c.fleet.mu.Unlock()

	advice := &wire.Advice{TtlMs: wire.Millis(adviceFor)}
	var last, leave []netip.AddrPort
	for _, w := range warnings {
		if !slices.Contains(w.routes, c.peer.SNI) && !slices.Contains(w.addresses, c.dialled) {
			continue
		}
		if w.drain.IsZero() {
			last = append(last, w.addresses...)
			continue
		}
		leave = append(leave, w.addresses...)
		if slices.Contains(w.addresses, c.dialled) {
			advice.LeaveAfterMs = wire.Millis(max(0, time.Until(turnOf(c.peer.Agent, w.drain))))
		}
	}
	advice.Last, advice.Leave = wire.List(last), wire.List(leave)
	empty := len(advice.Last)+len(advice.Leave) == 0
	if !empty || c.advised {
		c.tell(advice)
	}
	c.advised = !empty
}

// turnOf spreads agents evenly over a drain. It needs no list of them, so every
// gateway gives an agent the same turn, before and after a restart.
func turnOf(agent string, d store.Drain) time.Time {
	sum := sha256.Sum256([]byte(agent)) // cheaper hashes bunch up names that are numbered
	share := float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32
	return d.From.Add(time.Duration(share * float64(d.Until.Sub(d.From))))
}
