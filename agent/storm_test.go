package agent

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/test/simdb"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

var (
	stormSeeds = flag.Uint64("storms", 10, "how many seeds the storm runs")
	firstSeed  = flag.Uint64("first-storm", 0, "the storm's first seed")
	stormLogs  = flag.Bool("storm-logs", false, "show what the storm's agents and gateways log")
)

const (
	stormRounds = 3
	roundLength = 30 * time.Second
	calmLength  = 15 * time.Second
	// Only a long sleep outlasts the grace period. Any other outage ends within
	// overtime of the end of its round.
	stormGrace = 50 * time.Second
	overtime   = 8 * time.Second
	// Whatever takes longer than this is stuck.
	stuck = 5 * time.Minute
)

// A storm runs streams and messages through an installation whose parts keep
// failing. Its seed fixes the layout, the faults and the data, though not the
// scheduler or the product's own jitter.
type storm struct {
	t *testing.T
	r *rand.Rand // for the storm's own goroutine

	net              *simnet.Network
	database         *simdb.Server
	shared           bool          // it stands for PostgreSQL, and not for SQLite
	deaf             bool          // its notifications are lost
	lag              time.Duration // of every database
	operator         *installation.Installation
	edges            []*simnet.Edge
	agents, gateways []*station
	survivors        []*station // the gateways that last to the end

	round   context.Context // ends with the round
	faults  sync.WaitGroup
	zombies sync.WaitGroup
	ledger  ledger

	succession succession
}

func TestThePromisesHoldInAStorm(t *testing.T) {
	// Post-quantum key exchange, a small heap and syncs only cost time here.
	t.Setenv("GODEBUG", "tlsmlkem=0,tracebacklabels=1")
	usual := debug.SetGCPercent(800)
	t.Cleanup(func() { debug.SetGCPercent(usual) })
	if memory, err := os.MkdirTemp("/dev/shm", "storm"); err == nil { //nolint:usetesting // t.TempDir cannot choose the place
		t.Setenv("TMPDIR", memory)
		t.Cleanup(func() { os.RemoveAll(memory) })
	}
	anyFailed := t.Failed
	for seed := *firstSeed; seed < *firstSeed+*stormSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if t.Parallel(); anyFailed() {
				t.Skip("one failing seed is enough")
			}
			// A panic then names its seed too.
			pprof.SetGoroutineLabels(pprof.WithLabels(t.Context(), pprof.Labels("seed", fmt.Sprint(seed))))
			synctest.Test(t, func(t *testing.T) { (&storm{t: t, r: rand.New(rand.NewPCG(seed, 0))}).run() })
		})
	}
}

func (s *storm) run() {
	agents, edges, gateways := 2+s.r.IntN(3), 2+s.r.IntN(3), pick(s.r, []int{1, 2, 2, 3, 3})
	if s.r.IntN(100) == 0 {
		agents, edges, gateways = 30, 8, 5
	}
	s.setUp(agents, edges, gateways)
	ctx, calm := context.WithCancel(s.t.Context())
	var traffic sync.WaitGroup
	for i, agent := range s.agents {
		gap := 4 * time.Second
		if i > 0 && s.r.IntN(3) == 0 {
			gap = time.Minute // its link is mostly idle
		}
		for _, upward := range []bool{true, false} {
			r := s.fork()
			traffic.Go(func() { s.runStreams(ctx, r, agent, upward, gap) })
			local := s.fork()
			traffic.Go(func() { s.runBridged(ctx, local, agent, upward, gap) })
			for _, topic := range []string{repeatable, notRepeatable} {
				r := s.fork()
				traffic.Go(func() { s.runMessages(ctx, r, queue{agent.name, topic, upward}, agent) })
			}
		}
	}
	r := s.fork()
	traffic.Go(func() { s.runSuccession(ctx, r) })
	for i := 0; i < stormRounds && !s.t.Failed(); i++ {
		s.runRound()
		time.Sleep(calmLength)
	}
	s.faults.Wait()
	s.retireGateway()
	calm()
	traffic.Wait()
	if !s.t.Failed() {
		s.checkFates()
		s.converge()
		s.revoke(s.agents[0])
	}
}

func (s *storm) fork() *rand.Rand { return rand.New(rand.NewPCG(s.r.Uint64(), 0)) }

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func upTo(r *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(most)))
}

// fail ends the storm soon, and lists the faults that led up to it.
func (s *storm) fail(format string, args ...any) {
	if s.t.Helper(); !s.t.Failed() {
		s.t.Errorf("%s %s\n%s", clock(time.Now()), fmt.Sprintf(format, args...), s.ledger.story())
	}
}

func clock(t time.Time) string { return t.UTC().Format("04:05.000") }

// await fails the storm unless wrong comes to return "".
func (s *storm) await(wrong func() string) {
	for start := time.Now(); !s.t.Failed(); time.Sleep(250 * time.Millisecond) {
		what := wrong()
		if what == "" {
			return
		}
		if time.Since(start) > stuck {
			s.fail("for %v, %s", stuck, what)
		}
	}
	s.t.FailNow()
}

// converge checks what must be true once the faults have stopped.
func (s *storm) converge() {
	for _, agent := range s.agents {
		s.await(func() string {
			status := agent.now().agent.Status()
			if !status.Connected || status.Backlog+status.Inbox+status.Streams > 0 {
				return fmt.Sprintf("%s is not connected and idle: %+v", agent.name, status)
			}
			for _, g := range s.survivors {
				if seen, err := g.now().gateway.Agent(s.t.Context(), agent.name); err != nil || !seen.Online || seen.Streams > 0 || seen.Copied {
					return fmt.Sprintf("%s sees %s as %+v, %v", g.name, agent.name, seen, err)
				}
			}
			return ""
		})
	}
	s.await(func() string {
		if s.ledger.leader() == nil {
			return "no gateway has the lease"
		}
		if !s.shared {
			return ""
		}
		if members, err := s.operator.Store().Members(s.t.Context()); err != nil || len(members) != len(s.survivors) {
			return fmt.Sprintf("the members are %+v, %v", members, err)
		}
		return ""
	})
	var checks sync.WaitGroup
	for _, agent := range s.agents {
		for _, from := range append(slices.Clone(s.survivors), agent) {
			r := s.fork()
			checks.Go(func() {
				if _, err := s.stream(from.now(), agent, newScript(r, 10, time.Millisecond)); err != nil {
					s.fail("after the storm, a stream from %s with %s failed: %v", from.name, agent.name, err)
				}
				if _, err := s.bridged(from, agent, newScript(r, 10, time.Millisecond)); err != nil {
					s.fail("after the storm, a bridged stream from %s with %s failed: %v", from.name, agent.name, err)
				}
			})
		}
	}
	checks.Wait()
	if done := s.ledger.streams.Load(); done < int64(len(s.agents)) {
		s.fail("only %d streams got through, which proves nothing", done)
	}
	s.t.Logf("%d agents, %d edges, %d gateways: %s; %d removals, and %d arrivals checked",
		len(s.agents), len(s.edges), len(s.gateways), s.ledger.summary(), s.succession.removals.Load(), s.succession.checked.Load())
}

// revoke checks that a command's revocation tells at every gateway within a second.
func (s *storm) revoke(agent *station) {
	var conns []net.Conn
	for _, g := range s.survivors {
		conn, err := g.now().gateway.Dial(s.t.Context(), agent.name, "echo")
		must(s.t, err)
		defer conn.Close()
		conns = append(conns, conn)
	}
	time.Sleep(upTo(s.r, time.Second))
	_, err := s.operator.Revoke(s.t.Context(), agent.name)
	must(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	deadline, _ := ctx.Deadline()
	for i, conn := range conns {
		_ = conn.SetDeadline(deadline)
		_, err := io.ReadAll(conn)
		wantReason(s.t, err, holdfast.Revoked)
		_, err = s.survivors[i].now().gateway.Dial(ctx, agent.name, "echo")
		wantReason(s.t, err, holdfast.Revoked)
	}
	ctx, cancel = context.WithTimeout(s.t.Context(), stuck)
	defer cancel()
	wantReason(s.t, agent.now().agent.Wait(ctx), holdfast.Revoked)
}
