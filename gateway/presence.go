package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// presenceTick is how often silences are judged, and a failed write is tried again.
	presenceTick = time.Second
	// A wait between these two lets the sightings of a storm share transactions.
	gatherTime, maxGatherTime = 50 * time.Millisecond, 500 * time.Millisecond
	// keptSightings bounds what waits for the database, for each agent. The oldest go.
	keptSightings = 16
	// eventWriteTime gives up on a database connection that has gone silent.
	eventWriteTime = 5 * time.Second
)

// The observer stores who is online. Carriers only leave their news in its memory, and
// never wait for the database. What that news means is for [store.Gateway.Observe].
type observer struct {
	env
	db      *store.Gateway
	cluster cluster.Member
	id      string // of this run of the gateway
	news    chan struct{}
	// restored is when a reload ended. However long that took, it was no agent's silence.
	restored time.Time

	mu        sync.Mutex
	sightings int64
	carried   map[string]*visit           // by identity, as are the other two
	missing   map[string]store.Sighting   // the end of its carrier, for OfflineAfter
	unstored  map[string][]store.Sighting // in order

	// These belong to run.
	stored  time.Time            // when the database last took a write
	others  map[string]stillness // by ID
	flushed int                  // agents in the last flush
}

// A visit is the life of one carrier.
type visit struct {
	arrival    store.Sighting
	held       *heldLink
	generation uint64 // orders the carriers of a link
	heard      func() time.Time
}

// A stillness is the time since which another observer has shown no sign of life.
type stillness struct{ alive, since time.Time }

func newObserver(e env, db *store.Gateway, member cluster.Member) *observer {
	return &observer{
		env: e, db: db, cluster: member, id: cmp.Or(member.ID(), rand.Text()[:16]), news: make(chan struct{}, 1),
		carried: map[string]*visit{}, missing: map[string]store.Sighting{}, unstored: map[string][]store.Sighting{},
	}
}

func (o *observer) arrived(v *visit) {
	o.mu.Lock()
	defer o.mu.Unlock()
	identity := v.arrival.Identity
	if old := o.carried[identity]; old != nil {
		if cmp.Or(cmp.Compare(v.held.serial, old.held.serial), cmp.Compare(v.generation, old.generation)) < 0 {
			return
		}
		if old.held != v.held {
			o.note(old.end(context.Cause(old.held.link.Context())))
		}
	}
	o.carried[identity] = v
	o.excuse(identity)
	delete(o.missing, identity)
	o.note(v.arrival)
}

func (o *observer) ended(v *visit, why error) {
	end := v.end(why)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.carried[end.Identity] == v {
		delete(o.carried, end.Identity)
		o.missing[end.Identity] = end
		o.note(end)
	}
}

// end says who ended a carrier and why, and whether another may follow.
func (v *visit) end(why error) store.Sighting {
	s := store.Sighting{Identity: v.arrival.Identity, Kind: store.Lost, Move: Move{Time: v.heard(), Reason: holdfast.ReasonOf(why)}}
	switch s.Reason {
	case holdfast.Shutdown:
		if why.Error() == stoppingText || errors.Is(why, link.ErrHandedOver) {
			s.Reason, s.Detail = holdfast.GatewayStopped, store.GatewayStoppedText
		} else {
			s.Kind, s.Detail = store.Gone, "the agent was stopped"
		}
	case holdfast.Revoked:
		s.Kind, s.Detail = store.Gone, "the agent was revoked"
	case holdfast.WrongKey:
		s.Kind, s.Detail = store.Gone, "another host has enrolled under its name"
	case holdfast.Network, "":
		s.Reason, s.Detail = holdfast.Network, "its connection ended without a goodbye: the agent crashed, or its path failed"
	case holdfast.Silent:
		s.Detail = "it fell silent: its host is down or asleep, or its path failed"
	default:
		s.Detail = wire.Text(why.Error(), 200)
	}
	return s
}

// note is called with the mutex held.
func (o *observer) note(s store.Sighting) {
	o.sightings++
	s.Number = o.sightings
	waiting := o.unstored[s.Identity]
	o.unstored[s.Identity] = append(waiting[max(0, len(waiting)+1-keptSightings):], s)
	wake.Up(o.news)
}

// describe adds what may be newer than the database's word.
func (o *observer) describe(s *AgentStatus, identity string) {
	o.mu.Lock()
	v := o.carried[identity]
	end, missing := o.missing[identity]
	o.mu.Unlock()
	switch {
	case v != nil:
		s.LastSeen = v.heard()
	case missing:
		s.LastSeen = end.Time
	}
	if !s.Online && !s.LastSeen.IsZero() {
		s.Since, s.Reason, s.Detail = s.LastSeen, cmp.Or(end.Reason, s.Reason), end.Detail
	}
}

// run stores sightings until the gateway stops. It must be called once that serves
// agents, since those of its last run then have their time to come back.
func (o *observer) run() {
	ctx, tick := o.tasks.ctx, time.NewTicker(presenceTick)
	defer tick.Stop()
	for failing := false; ; {
		news, err := o.news, error(nil)
		if failing {
			news = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-news:
			select {
			case <-time.After(pace.Gather(o.flushed, gatherTime, maxGatherTime)):
			case <-ctx.Done():
				return
			}
			err = o.flush(ctx)
		case <-tick.C:
			o.judgeSilences()
			if err = o.flush(ctx); err == nil {
				err = o.giveUpOthers(ctx)
			}
		}
		if err != nil {
			o.others = nil // they could not have written either
			if !failing && ctx.Err() == nil {
				o.log.Warn("events about agents wait for the database", "error", err)
			}
		}
		failing = err != nil
	}
}

// close stores how the last carriers ended, once run has returned. If that fails, their
// agents are taken for those of a gateway that was killed.
func (o *observer) close() {
	if len(o.unstored) == 0 {
		return
	}
	if err := o.cluster.Query(context.Background(), o.flush); err != nil {
		o.log.Warn("cannot store when agents were last heard", "error", err)
	}
}

func (o *observer) judgeSilences() {
	for identity, end := range locked.All(&o.mu, o.missing) {
		if time.Since(end.Time) < store.OfflineAfter || time.Since(o.restored) < store.OfflineAfter {
			continue
		}
		if delete(o.missing, identity); end.Kind == store.Lost {
			end.Kind = store.Gone
			o.note(end)
		}
	}
}

// flush stores the sightings that wait now or, if it is time, only a sign of life.
func (o *observer) flush(ctx context.Context) error {
	if o.process.Leaving() {
		return nil // the successor does it, once the busy agents are back
	}
	waiting := locked.Keys(&o.mu, o.unstored)
	o.flushed = len(waiting)
	o.mu.Lock()
	busy := len(o.carried) > 0
	o.mu.Unlock()
	if len(waiting) == 0 && busy && time.Since(o.stored) >= store.ObserverBeat {
		return o.store(ctx, nil)
	}
	for batch := range slices.Chunk(waiting, store.PresenceBatch) {
		if err := o.store(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (o *observer) store(ctx context.Context, identities []string) error {
	var sightings []store.Sighting
	o.mu.Lock()
	for _, identity := range identities {
		sightings = append(sightings, o.unstored[identity]...)
	}
	taken := o.sightings
	o.mu.Unlock()
	slices.SortFunc(sightings, func(a, b store.Sighting) int { return cmp.Compare(a.Number, b.Number) })

	ctx, cancel := context.WithTimeout(ctx, eventWriteTime)
	defer cancel()
	began := time.Now()
	if err := o.db.Observe(ctx, o.id, sightings); err != nil {
		return err
	}

	o.mu.Lock()
	for _, identity := range identities {
		o.unstored[identity] = slices.DeleteFunc(o.unstored[identity], func(s store.Sighting) bool { return s.Number <= taken })
		if len(o.unstored[identity]) == 0 {
			delete(o.unstored, identity)
		}
	}
	o.mu.Unlock()
	// After a gap in which others may have given this gateway up, it says again who is here.
	if !o.stored.IsZero() && time.Since(o.stored) >= store.OfflineAfter {
		for _, v := range locked.All(&o.mu, o.carried) {
			confirmation := v.arrival
			confirmation.Kind, confirmation.Time = store.Confirmed, v.heard()
			o.note(confirmation)
		}
	}
	o.stored = began
	return nil
}

// giveUpOthers speaks for the gateways that have ended, this one's earlier runs among
// them, once their agents have had time to connect elsewhere. One that other gateways
// can still reach has only lost the database, and keeps its agents.
func (o *observer) giveUpOthers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, eventWriteTime)
	defer cancel()
	observers, err := o.db.Observers(ctx)
	if err != nil {
		return err
	}
	before := o.others
	o.others = map[string]stillness{}
	for _, other := range observers {
		still := before[other.ID]
		if !still.alive.Equal(other.Alive) {
			still = stillness{other.Alive, time.Now()}
		}
		o.others[other.ID] = still
		if other.ID == o.id || other.Member || time.Since(still.since) < store.OfflineAfter || slices.Contains(o.cluster.Others(), other.ID) {
			continue
		}
		// The rest of a large fleet waits for the next tick, behind this gateway's own news.
		for done, began := false, time.Now(); !done && time.Since(began) < presenceTick; {
			if done, err = o.db.GiveUp(ctx, other); err != nil {
				return err
			}
		}
	}
	return nil
}
