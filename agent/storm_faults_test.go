package agent

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/selection/netwatch"
	"github.com/holdfast/holdfast/internal/test/simdb"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

// A strike is a kind of fault, and its share of them all.
type strike struct {
	weight int
	do     func(*storm)
}

// Streams must survive all of the mild ones.
func mildStrikes() []strike {
	return []strike{
		{30, (*storm).breakEdge}, {20, (*storm).reviveEdge}, {6, (*storm).reroute}, {6, (*storm).changeDNS},
		{3, (*storm).drainEdge}, {6, (*storm).stallPath}, {4, (*storm).suspend}, {4, (*storm).jumpClock},
		{4, (*storm).renewKeys}, {10, (*storm).changeInspection},
	}
}

func harshStrikes() []strike {
	return []strike{
		{8, (*storm).restartAgent}, {7, (*storm).restartGateway}, {7, (*storm).cutDatabase}, {5, (*storm).partGateways},
		{14, (*storm).reloadSome}, {4, (*storm).crashInReload},
	}
}

// runRound leaves out some kinds of harsh fault, so that they do not always
// excuse what the others do.
func (s *storm) runRound() {
	var end context.CancelFunc
	s.round, end = context.WithTimeout(s.t.Context(), roundLength)
	defer end()
	harsh := slices.DeleteFunc(harshStrikes(), func(strike) bool { return s.r.IntN(3) == 0 })
	if s.r.IntN(5) == 0 { // nothing then excuses the end of a bridged stream
		harsh = []strike{{30, (*storm).reloadSome}}
	}
	var urn []func(*storm)
	for _, kind := range append(mildStrikes(), harsh...) {
		urn = append(urn, slices.Repeat([]func(*storm){kind.do}, kind.weight)...)
	}
	switch s.r.IntN(8) {
	case 0:
		s.sleep(pick(s.r, s.agents), roundLength+overtime)
	case 1:
		s.sleep(pick(s.r, s.agents), stormGrace+upTo(s.r, roundLength))
	}
	for s.round.Err() == nil && !s.t.Failed() {
		pick(s.r, urn)(s)
		select {
		case <-time.After(time.Duration(s.r.ExpFloat64() * float64(time.Second))):
		case <-s.round.Done():
		}
	}
	s.ledger.tell("the round ends")
	for _, e := range s.edges {
		e.Revive()
	}
	s.publish(len(s.edges))
}

// span returns how long a fault lasts: often a moment, and at most for the round.
func (s *storm) span() time.Duration {
	end, _ := s.round.Deadline()
	return min(upTo(s.r, pick(s.r, []time.Duration{time.Second, 5 * time.Second, roundLength / 2, roundLength})), time.Until(end))
}

// after ends a fault.
func (s *storm) after(d time.Duration, ends ...func()) {
	s.faults.Go(func() {
		time.Sleep(d)
		for _, end := range ends {
			end()
		}
	})
}

func (s *storm) breakEdge() {
	kinds := maps.Clone(faults)
	kinds["crash"] = (*simnet.Edge).Crash
	e, kind := pick(s.r, s.edges), pick(s.r, slices.Sorted(maps.Keys(kinds)))
	s.ledger.tell("edge %v: %s", e.Addr(), kind)
	kinds[kind](e)
}

func (s *storm) reviveEdge() {
	e := pick(s.r, s.edges)
	s.ledger.tell("edge %v: revive", e.Addr())
	e.Revive()
}

func (s *storm) path() simnet.Options {
	return simnet.Options{Delay: time.Millisecond + upTo(s.r, 80*time.Millisecond), Jitter: upTo(s.r, 30*time.Millisecond), Rate: 20_000 << s.r.IntN(8), Seed: s.r.Uint64()}
}

// shuffleOrigins makes the edges disagree, so that most moves need a relay.
func (s *storm) shuffleOrigins(e *simnet.Edge) {
	var origins []netip.AddrPort
	for _, i := range s.r.Perm(len(s.gateways)) {
		origins = append(origins, s.gateways[i].origin())
	}
	e.SetOrigins(origins...)
}

func (s *storm) reroute() {
	e, path := pick(s.r, s.edges), s.path()
	s.ledger.tell("edge %v: new origins, and a delay of %v at %d B/s", e.Addr(), path.Delay, path.Rate)
	e.SetPath(path)
	s.shuffleOrigins(e)
}

func (s *storm) changeDNS() {
	n := s.r.IntN(len(s.edges) + 2)
	s.ledger.tell("DNS has %d of %d edges, or fails if that is more", n, len(s.edges))
	if n > len(s.edges) {
		s.net.RefuseDNS(true)
	} else {
		s.publish(n)
	}
}

func (s *storm) publish(edges int) {
	var ips []string
	for _, i := range s.r.Perm(len(s.edges))[:edges] {
		ips = append(ips, s.edges[i].Addr().Addr().String())
	}
	s.net.RefuseDNS(false)
	s.net.SetRecords(publicHost, ips...)
}

func (s *storm) drainEdge() {
	name := fmt.Sprint("edge", s.r.IntN(len(s.edges)))
	_, err := request(s.t.Context(), s.operator, admin.DrainEdge{Edge: name, Over: new(admin.Duration(upTo(s.r, 10*time.Second)))}) // the last one is refused
	s.ledger.tell("%s is drained: %v", name, err)
	if s.r.IntN(2) == 0 {
		s.after(s.span(), func() { _, _ = request(s.t.Context(), s.operator, admin.UndrainEdge{Edge: name}) }) // it exists
	}
}

// stallPath delays what is under way on one side of an edge.
func (s *storm) stallPath() {
	e, st, d := pick(s.r, s.edges), s.pickStation(), s.span()
	s.ledger.tell("%s and edge %v are apart for %v", st.name, e.Addr(), d)
	s.after(d, s.net.Cut(st.ip, e.Addr().Addr()))
}

func (s *storm) suspend() { s.sleep(pick(s.r, s.agents), s.span()) }

// sleep takes an agent's host off the network, and tells it when it has woken.
// Its timers run on, since a bubble has only one clock.
func (s *storm) sleep(agent *station, d time.Duration) {
	s.ledger.tell("%s sleeps for %v", agent.name, d)
	s.after(d, s.net.Cut(agent.ip, netip.Addr{}), agent.wake)
	if d > roundLength+overtime {
		s.after(d+roundLength+overtime, agent.down.begin()) // it may wake to another outage
	}
}

func (st *station) wake() {
	select {
	case st.now().agent.events <- netwatch.Event{Up: true, Woke: true}:
	default:
	}
}

// jumpClock sets a wall clock, as far as it shows in a database. All stay within
// the week for which a message's key is remembered.
func (s *storm) jumpClock() {
	most := pick(s.r, []time.Duration{time.Second, time.Hour, 72 * time.Hour})
	st, skew := s.pickStation(), upTo(s.r, 2*most)-most
	if s.r.IntN(4) == 0 {
		s.ledger.tell("the database's clock is off by %v", skew)
		s.database.SetSkew(skew)
		return
	}
	s.ledger.tell("%s's clock is off by %v", st.name, skew)
	st.now().db.SetSkew(skew)
	if was := st.skew.Swap(int64(skew)); st.index < 0 && int64(skew) > was {
		st.wake()
	}
}

// renewKeys has keys change hands while things are failing.
func (s *storm) renewKeys() {
	if agent := pick(s.r, s.agents); s.r.IntN(6) > 0 {
		s.ledger.tell("%s's key is due", agent.name)
		must(s.t, s.operator.AskRenewal(s.t.Context(), agent.name))
		return
	}
	_, err := s.operator.RotateCA(s.t.Context()) // only so many may be in service
	s.ledger.tell("the CA is rotated: %v", err)
}

func (s *storm) restartAgent()   { s.restart(pick(s.r, s.agents)) }
func (s *storm) restartGateway() { s.restart(pick(s.r, s.gateways)) }

func (s *storm) restart(st *station) {
	how := pick(s.r, []string{"is closed", "drains", "is killed", "loses power", "is killed before a commit", "is killed after a commit"})
	pause, reset := s.span(), s.r.IntN(2) == 0
	if st.restarting.Swap(true) {
		return
	}
	s.faults.Go(func() {
		defer st.restarting.Store(false)
		p, up, plugIn := st.now(), func() {}, func() {}
		begin := func() {
			s.ledger.tell("%s %s, and is away for %v", st.name, how, pause)
			up = st.down.begin()
		}
		switch how {
		case "is closed", "drains":
			begin()
			p.stop(how == "drains")
		case "loses power":
			begin()
			plugIn = s.net.Cut(st.ip, netip.Addr{})
			p.kill(true)
		case "is killed":
			begin()
			p.kill(reset)
		default:
			atCommit(p.db, how == "is killed after a commit", func() {
				begin()
				p.kill(reset)
			})
		}
		time.Sleep(pause)
		plugIn()
		s.start(st)
		up()
	})
}

// retireGateway may end one for good. The rest must take over its work unaided,
// whereas a gateway that restarts looks for work afresh.
func (s *storm) retireGateway() {
	s.survivors = s.gateways
	st, how := pick(s.r, s.gateways), pick(s.r, []string{"stays", "drains", "is killed", "loses power"})
	if !s.shared || how == "stays" {
		return
	}
	s.ledger.tell("%s %s for good", st.name, how)
	st.down.begin()
	if how == "loses power" {
		s.net.Cut(st.ip, netip.Addr{})
	}
	if p := st.now(); how == "drains" {
		p.stop(true)
	} else {
		atCommit(p.db, true, func() { p.kill(true) })
	}
	s.survivors = slices.DeleteFunc(slices.Clone(s.gateways), func(other *station) bool { return other == st })
}

// atCommit calls fault once: at the client's next commit, or in a while if there is none.
func atCommit(db *simdb.Client, after bool, fault func()) {
	done := make(chan struct{})
	once := sync.OnceFunc(func() {
		fault()
		close(done)
	})
	db.AtCommit(after, once)
	select {
	case <-done:
	case <-time.After(2 * time.Second):
		once()
	}
}

// cutDatabase keeps one gateway or all from it, perhaps in doubt about a commit.
func (s *storm) cutDatabase() {
	victims, d, after, silently := s.gateways, s.span(), s.r.IntN(2) == 0, s.r.IntN(2) == 0
	if s.r.IntN(3) > 0 {
		victims = []*station{pick(s.r, s.gateways)}
	}
	if !s.shared {
		return
	}
	for _, st := range victims {
		p := st.now()
		s.faults.Go(func() {
			atCommit(p.db, after, func() {
				s.ledger.tell("%s loses the database for %v (silently: %v)", st.name, d, silently)
				if s.after(d, st.adrift.begin()); silently {
					p.db.Freeze(d)
				} else {
					s.after(d, p.db.Cut())
				}
			})
		})
	}
}

// partGateways separates two of them, or one from everything.
func (s *storm) partGateways() {
	a, b, d := pick(s.r, s.gateways), pick(s.r, s.gateways), s.span()
	if a != b {
		s.ledger.tell("%s and %s are apart for %v", a.name, b.name, d)
		s.after(d, a.parted.begin(), b.parted.begin(), s.net.Cut(a.ip, b.ip))
		return
	}
	s.ledger.tell("%s is off the network for %v", a.name, d)
	s.after(d, a.parted.begin(), s.net.Cut(a.ip, netip.Addr{}))
	if s.shared {
		s.after(d, a.adrift.begin())
		a.now().db.Freeze(d)
	}
}
