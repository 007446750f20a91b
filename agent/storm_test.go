package agent

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/installation"
	"github.com/holdfast/holdfast/internal/netwatch"
	"github.com/holdfast/holdfast/internal/simnet"
	"github.com/holdfast/holdfast/internal/store"
)

var (
	stormSeeds = flag.Uint64("storms", 3, "how many seeds the storm runs")
	firstSeed  = flag.Uint64("first-storm", 0, "the storm's first seed")
)

const (
	stormAgents = 6
	stormEdges  = 4
	// An outage lasts one round at most, which is well within the grace period.
	stormRounds = 4
	roundLength = 45 * time.Second
)

// A storm runs streams and messages through a world whose parts keep failing.
// Its seed fixes the paths, the faults and the data, though not the scheduler.
type storm struct {
	*world
	r        *rand.Rand
	inst     *installation.Installation
	ledger   ledger
	arrivals chan lane // told of each message if the storm is listening

	mu       sync.Mutex // guards world.gateway too
	fleet    []*host
	restarts []int // how often each agent, or its gateway, has begun or finished one
}

func TestThePromisesHoldInAStorm(t *testing.T) {
	anyFailed := t.Failed
	for seed := *firstSeed; seed < *firstSeed+*stormSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if t.Parallel(); anyFailed() {
				t.Skip("one failing seed is enough")
			}
			r := rand.New(rand.NewPCG(seed, 0))
			paths := make([]simnet.Options, stormEdges)
			for i := range paths {
				paths[i] = simnet.Options{
					Delay: time.Duration(1+r.IntN(80)) * time.Millisecond, Jitter: time.Duration(r.IntN(30)) * time.Millisecond,
					Rate: 20_000 << r.IntN(8), Seed: r.Uint64(),
				}
			}
			simulate(t, gateway.Config{}, paths, func(_ *testing.T, w *world) { (&storm{world: w, r: r, arrivals: make(chan lane)}).run() })
		})
	}
}

func (s *storm) run() {
	s.setUp()
	ctx, calm := context.WithCancel(s.t.Context())
	var traffic sync.WaitGroup
	for i := range s.fleet {
		for _, upward := range []bool{true, false} {
			streams, messages := rand.New(rand.NewPCG(s.r.Uint64(), 0)), rand.New(rand.NewPCG(s.r.Uint64(), 0))
			traffic.Go(func() { s.runStreams(ctx, streams, i, upward) })
			traffic.Go(func() { s.runMessages(ctx, messages, i, upward) })
		}
	}
	for range stormRounds {
		for end := time.Now().Add(roundLength); time.Now().Before(end) && !s.t.Failed(); {
			s.strike()
			time.Sleep(time.Duration(s.r.ExpFloat64() * float64(1500*time.Millisecond)))
		}
		s.heal()
		time.Sleep(15 * time.Second)
	}
	calm()
	traffic.Wait()
	if !s.t.Failed() {
		s.converge()
	}
}

func stormAgent(i int) string { return fmt.Sprint("agent", i) }

func (s *storm) setUp() {
	var err error
	s.inst, err = installation.Open(s.t.Context(), s.cfg.Dir)
	must(s.t, err)
	s.t.Cleanup(func() { s.inst.Close() })
	for i, e := range s.edges {
		_, err := s.inst.AddEdge(s.t.Context(), store.Edge{Name: fmt.Sprint("edge", i), Addresses: []netip.AddrPort{e.Addr()}})
		must(s.t, err)
	}
	must(s.t, s.gateway.Handle(stormTopic, s.handler("", true)))
	s.restarts = make([]int, stormAgents)
	for i := range stormAgents {
		s.fleet = append(s.fleet, s.equip(i, s.startAgent(stormAgent(i))))
	}
}

func (s *storm) equip(i int, h *host) *host {
	ln, err := h.Listen("echo")
	must(s.t, err)
	go serveEcho(ln)
	must(s.t, h.Handle(stormTopic, s.handler(stormAgent(i), false)))
	return h
}

// ends returns an agent and the gateway as they are now.
func (s *storm) ends(i int) (h *host, g *gateway.Gateway, restarts int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet[i], s.gateway, s.restarts[i]
}

func (s *storm) strike() {
	edge, agent := s.edges[s.r.IntN(stormEdges)], s.r.IntN(stormAgents)
	switch roll := s.r.IntN(100); {
	case roll < 40:
		names := slices.Sorted(maps.Keys(faults))
		faults[names[s.r.IntN(len(names))]](edge)
	case roll < 75:
		edge.Revive()
	case roll < 82:
		s.fleet[agent].events <- netwatch.Event{Up: true, Woke: roll%2 == 0}
	case roll < 88:
		s.publish(s.r.Perm(stormEdges)[:1+s.r.IntN(stormEdges)])
	case roll < 91:
		s.net.RefuseDNS(true)
	case roll < 94:
		_, _ = s.inst.Drain(s.t.Context(), fmt.Sprint("edge", s.r.IntN(stormEdges)), 5*time.Second) // the last one is refused
	case roll < 96:
		s.restartAgent(agent)
	case roll < 97:
		s.restartGateway()
	default:
		s.restartASender()
	}
}

// restartASender strikes when a message is stored and its sender cannot know yet.
func (s *storm) restartASender() {
	select {
	case l := <-s.arrivals:
		if l.upward {
			s.restartAgent(int(l.agent[len(l.agent)-1] - '0'))
		} else {
			s.restartGateway()
		}
	case <-time.After(2 * time.Second):
	}
}

func (s *storm) publish(edges []int) {
	var ips []string
	for _, i := range edges {
		ips = append(ips, s.edges[i].Addr().Addr().String())
	}
	s.net.RefuseDNS(false)
	s.net.SetRecords(publicHost, ips...)
}

func (s *storm) heal() {
	s.eachEdge((*simnet.Edge).Revive)
	s.publish(s.r.Perm(stormEdges))
}

func (s *storm) restartAgent(i int) {
	s.mu.Lock()
	s.restarts[i]++
	s.mu.Unlock()
	s.fleet[i].Close()
	h := s.equip(i, s.open(Config{Dir: s.fleet[i].dir}))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fleet[i] = h
	s.restarts[i]++
}

func (s *storm) restartGateway() {
	count := func() {
		for i := range s.restarts {
			s.restarts[i]++
		}
	}
	s.mu.Lock()
	count()
	s.mu.Unlock()
	s.gateway.Close()
	g := s.newGateway()
	must(s.t, g.Handle(stormTopic, s.handler("", true)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway = g
	count()
}

// converge checks what must be true once the faults have stopped.
func (s *storm) converge() {
	s.await("every message to be handled", 10*time.Minute, s.ledger.settled)
	if s.ledger.streams.Load() == 0 || len(s.ledger.sent) != 2*stormAgents {
		s.t.Errorf("too little got through to prove anything: %d streams, messages %v", s.ledger.streams.Load(), s.ledger.sent)
	}
	for i, h := range s.fleet {
		s.await(stormAgent(i)+" to be connected and idle", 5*time.Minute, func() bool {
			status := h.Status()
			seen, err := s.gateway.Agent(s.t.Context(), stormAgent(i))
			return err == nil && seen.Online && seen.Streams == 0 && status.Connected && status.Backlog == 0 && status.Streams == 0
		})
		roundTrip(s.t, h.dialEcho(s.t))
	}
}
