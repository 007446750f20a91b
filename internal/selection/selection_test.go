package selection_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/selection"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

func TestSettlesOnTheFastestInAnyDNSOrder(t *testing.T) {
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		t.Run(fmt.Sprint(order), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				e := []*simnet.Edge{w.edge(5 * ms), w.edge(40 * ms), w.edge(120 * ms)}
				w.publish(e[order[0]], e[order[1]], e[order[2]])
				c := w.client()
				c.connect()
				time.Sleep(2 * time.Second)
				c.wantOn(e[0])
				c.wantRanking(e...)
				if got := c.Ranking()[1].Handshake; got != 40*ms {
					t.Errorf("a handshake over a 40 ms round trip took %v", got)
				}
				if path := c.history(); len(path) > 2 {
					t.Errorf("took a detour: %v", path)
				}
			})
		})
	}
}

func TestNeitherTheConnectionNorTheMoveWaitsForABadEdge(t *testing.T) {
	forEachFault(t, func(t *testing.T, w *world, fail func(*simnet.Edge)) {
		bad, slow, fast := w.edge(ms), w.edge(60*ms), w.edge(5*ms)
		w.publish(bad, slow, fast)
		fail(bad)
		c := w.client()
		if took, want := c.connect(), 250*ms+3*60*ms; took > want {
			t.Errorf("connected after %v, want %v at most", took, want)
		}
		time.Sleep(2 * time.Second)
		c.wantOn(fast)
		c.wantRanking(fast, slow, bad)
	})
}

func TestASingleCandidateIsNeverProbed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		only := w.edge(40 * ms)
		w.publish(only)
		c := w.settled()
		must(c.DialContext(t.Context(), "tcp", name)).Close()
		time.Sleep(24 * time.Hour)
		if only.Dials() != 2 || w.probes() != 0 {
			t.Errorf("%d dials and %d probes for two connections", only.Dials(), w.probes())
		}
	})
}

func TestOnlyAClearGainIsWorthAMove(t *testing.T) {
	for _, tc := range []struct {
		current, other time.Duration
		moves          bool
	}{
		{20 * ms, 2 * ms, false},
		{22 * ms, 2 * ms, true},
		{100 * ms, 76 * ms, false},
		{100 * ms, 74 * ms, true},
	} {
		simulate(t, func(t *testing.T, w *world) {
			current, other := w.edge(tc.current), w.edge(tc.other)
			w.publish(current, other)
			c := w.client()
			if err := c.race(selection.Attempt{Only: current.Addr()}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(7 * time.Hour)
			if c.on(other) != tc.moves {
				t.Errorf("from %v to %v: moved is %v", tc.current, tc.other, !tc.moves)
			}
		})
	}
}

func TestARestartStaysOffTheFailedEdgeWithoutProbing(t *testing.T) {
	forEachFault(t, func(t *testing.T, w *world, fail func(*simnet.Edge)) {
		w.cfg.StateFile = filepath.Join(t.TempDir(), "edges.json")
		w.cfg.FailbackInterval = 1e6 * time.Hour // no round gets in the way
		fast, middle, slow := w.threeEdges()
		c := w.settled()
		fail(fast)
		if took := c.connect(); took > 250*ms {
			t.Errorf("the failover took %v", took)
		}
		c.wantOn(middle)
		c.stop()

		probes, dials := w.probes(), fast.Dials()
		c = w.settled()
		c.wantOn(middle)
		c.wantRanking(fast, middle, slow)
		if w.probes() != probes || fast.Dials() != dials {
			t.Errorf("the restart cost %d probes and %d dials of the failed edge", w.probes()-probes, fast.Dials()-dials)
		}
	})
}

// nextDial sleeps until e is dialled, and then until a probe and a move could
// have finished.
func nextDial(t *testing.T, e *simnet.Edge) (at time.Time) {
	t.Helper()
	for before, start := e.Dials(), time.Now(); e.Dials() == before; time.Sleep(10 * ms) {
		if time.Since(start) > interval+time.Minute {
			t.Fatal("no round within the interval")
		}
	}
	at = time.Now()
	time.Sleep(100 * ms)
	return at
}

func TestFailbackTakesTwoRoundsHalfAnIntervalApart(t *testing.T) {
	for range 10 { // rounds fall at random
		simulate(t, func(t *testing.T, w *world) {
			w.cfg.StateFile = filepath.Join(t.TempDir(), "edges.json")
			fast, middle, slow := w.threeEdges()
			c := w.settled()
			fast.Kill()
			c.connect()
			c.stop()
			c = w.settled()
			time.Sleep(time.Hour)
			nextDial(t, fast)
			c.wantOn(middle)

			fast.Revive()
			slowDials := slow.Dials()
			first := nextDial(t, fast)
			for latest := first; latest.Sub(first) < interval/2-20*ms; latest = nextDial(t, fast) {
				c.wantOn(middle)
			}
			c.wantOn(fast)
			if slow.Dials() != slowDials {
				t.Error("a round probed an edge below the one in use")
			}
		})
	}
}

func TestASilentEdgeDoesNotSlowFrequentRounds(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.cfg.FailbackInterval = time.Second
		fast, _, slow := w.threeEdges()
		slow.Mute()
		c := w.settled()
		fast.Kill()
		c.connect()
		fast.Revive()
		time.Sleep(6 * time.Second)
		c.wantOn(fast)
	})
}

func TestAnEdgeThatFailsEveryOtherProbeIsNotReturnedTo(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		fast, middle, _ := w.threeEdges()
		var flapping, up bool
		var mu sync.Mutex
		w.cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			mu.Lock()
			if flapping && addr == fast.Addr().String() {
				if up = !up; up {
					fast.Revive()
				} else {
					fast.Kill()
				}
			}
			mu.Unlock()
			return w.DialContext(ctx, network, addr)
		}
		c := w.settled()
		fast.Kill()
		c.connect()
		mu.Lock()
		flapping = true
		mu.Unlock()
		time.Sleep(13 * time.Hour)
		c.wantOn(middle)
	})
}

func TestAnEdgeThatWasDownWhenMeasuredIsFound(t *testing.T) {
	forEachFault(t, func(_ *testing.T, w *world, fail func(*simnet.Edge)) {
		fast, middle, slow := w.threeEdges()
		fail(fast)
		c := w.settled()
		c.wantRanking(middle, slow, fast)
		fast.Revive()
		time.Sleep(interval/2 - 10*time.Second)
		c.wantOn(middle)
		time.Sleep(3 * interval)
		c.wantOn(fast)
	})
}

func TestEverySixHoursAllEdgesAreMeasured(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		steady, improving, shortcut := w.edge(60*ms), w.edge(200*ms), w.edge(5*ms)
		w.publish(steady, improving)
		improved := time.Now().Add(time.Hour)
		w.cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == improving.Addr().String() && time.Now().After(improved) {
				addr = shortcut.Addr().String()
			}
			return w.DialContext(ctx, network, addr)
		}
		c := w.settled()
		time.Sleep(interval) // for the second look
		probes := w.probes()
		time.Sleep(6*time.Hour - interval - time.Minute)
		if w.probes() != probes {
			t.Errorf("%d probes while on the best edge", w.probes()-probes)
		}
		time.Sleep(2*interval + 2*time.Minute)
		c.wantOn(improving)
	})
}

// A busyConn is late with its first read, as on a busy host.
type busyConn struct {
	net.Conn
	late time.Duration
}

func (c *busyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(c.late)
	c.late = 0
	return n, err
}

func TestAMeasurementOnABusyHostIsRepeatedEverMoreRarely(t *testing.T) {
	for _, tc := range []struct{ busyFor, scatter time.Duration }{
		{25 * time.Second, 0},
		{25 * time.Second, 100 * ms},
		{24 * time.Hour, 100 * ms},
	} {
		simulate(t, func(t *testing.T, w *world) {
			current, fast := w.edge(40*ms), w.edge(5*ms)
			w.publish(current, fast)
			calm := time.Now().Add(tc.busyFor)
			// Edges are probed side by side, so each counts its own dials.
			dials := map[string]*atomic.Int64{current.Addr().String(): {}, fast.Addr().String(): {}}
			w.cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := w.DialContext(ctx, network, addr)
				n := dials[addr].Add(1)
				if connecting := n == 1 && addr == current.Addr().String(); connecting || err != nil || time.Now().After(calm) {
					return conn, err
				}
				return &busyConn{conn, 200*ms + time.Duration(n%2)*tc.scatter}, nil
			}
			c := w.settled()
			if c.wantOn(current); w.probes() != 4 {
				t.Fatalf("%d probes on the busy host, want the 4 of one measurement", w.probes())
			}
			time.Sleep(tc.busyFor + 3*interval + time.Minute)
			if tc.busyFor < interval {
				c.wantOn(fast)
			} else if w.probes() > 200 { // four in every round would be over 2,000
				t.Errorf("%d probes in a day", w.probes())
			}
		})
	}
}

func TestAnyChangeOfCandidatesForcesAMeasurement(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		fast, middle, slow := w.edge(5*ms), w.edge(40*ms), w.edge(120*ms)
		w.publish(middle, slow)
		c := w.settled()
		time.Sleep(interval) // for the second look
		for _, step := range []struct {
			what     string
			records  []*simnet.Edge
			measures bool
			on       *simnet.Edge
		}{
			{"reordered", []*simnet.Edge{slow, middle}, false, middle},
			{"added", []*simnet.Edge{slow, middle, fast}, true, fast},
			{"removed", []*simnet.Edge{slow, fast}, true, fast},
			{"left alone", []*simnet.Edge{fast}, false, fast},
			{"put back", []*simnet.Edge{slow, fast}, true, fast},
			{"withdrawn while in use", []*simnet.Edge{slow, middle}, true, middle},
			{"replaced by one", []*simnet.Edge{slow}, false, slow},
		} {
			probes := w.probes()
			w.publish(step.records...)
			time.Sleep(2*interval + time.Minute)
			if measured := w.probes() > probes; measured != step.measures {
				t.Errorf("%s: measured is %v", step.what, measured)
			}
			c.wantOn(step.on)
		}
	})
}

func TestADayOfLostProbesMovesNothingBetweenEqualEdges(t *testing.T) {
	for _, path := range []simnet.Options{
		{Delay: 15 * ms, Jitter: 10 * ms},
		{Delay: 600 * ms, Jitter: 300 * ms}, // a round trip of 1,500 ms, give or take
		{Delay: 50 * ms, Jitter: 200 * ms, Rate: 8000},
	} {
		for seed := range uint64(8) {
			simulate(t, func(t *testing.T, w *world) {
				path.Seed = seed << 32
				a := w.edgeTo(origin, path)
				path.Seed += 1 << 16
				b, hole := w.edgeTo(origin, path), w.edge(0)
				hole.BlackHole()
				w.publish(a, b)
				var mu sync.Mutex
				random := rand.New(rand.NewPCG(seed, 0))
				w.cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
					mu.Lock()
					if random.Float64() < 0.05 {
						addr = hole.Addr().String()
					}
					mu.Unlock()
					return w.DialContext(ctx, network, addr)
				}
				c := w.settled()
				time.Sleep(24 * time.Hour)
				if used := c.history(); len(used) != 1 || w.probes() < 12 {
					t.Errorf("%+v: used %v, after %d probes", path, used, w.probes())
				}
			})
		}
	}
}

func TestLostProbesDoNotUnseatTheEdgeInUse(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		fast, _, _ := w.threeEdges()
		c := w.settled()
		fast.Kill() // as the prober sees it: the client reports no fault
		time.Sleep(13 * time.Hour)
		c.wantOn(fast)
	})
}

func TestAnOfferIsWithdrawnWhenItsEdgeLeavesDNS(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, _, slow := w.threeEdges()
		d := w.dialer()
		d.Use(slow.Addr())
		time.Sleep(interval + time.Minute)
		if len(d.Better()) != 1 {
			t.Fatal("no offer")
		}
		w.publish(slow)
		time.Sleep(interval + time.Minute)
		if len(d.Better()) != 0 {
			t.Errorf("%v is still offered", <-d.Better())
		}
	})
}
