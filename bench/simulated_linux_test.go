package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/gob"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

// These are the waits of a real agent that has no stream open.
const (
	attemptTimeout = 10 * time.Second
	maxBackoff     = 30 * time.Second
	idleStagger    = 300 * time.Millisecond
)

// handshakesAtOnce is the most that one process has under way. Real agents have a processor
// each. Thousands of handshakes on one thread would time each other out, and starve the
// pings of the agents that are connected.
const handshakesAtOnce = 256

// A tally counts what simulated agents have done. Only Online ever falls.
type tally struct{ Online, Dials, Links, Resumes int }

// A crowd is the simulated agents of one process. Each has the real link, greeting and
// waits, and an address of its own. It has no state directory, tries one edge at a time,
// and waits for a carrier that is overdue where a real agent would race it.
type crowd struct {
	edges      []string
	running    sync.WaitGroup
	handshakes chan struct{} // has a value for each that is under way

	mu    sync.Mutex
	tally tally
}

func newCrowd(edges ...string) *crowd {
	return &crowd{edges: edges, handshakes: make(chan struct{}, handshakesAtOnce)}
}

func (c *crowd) count(change func(*tally)) tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.tally)
	return c.tally
}

func (c *crowd) counts() tally { return c.count(func(*tally) {}) }

// A simulated agent belongs to the goroutine that runs it, but for cut.
type simulated struct {
	*crowd
	tls     *tls.Config
	dialer  net.Dialer
	hello   wire.Hello
	link    *link.Link
	changed chan struct{}
	conn    atomic.Pointer[net.Conn]
}

// loopbackAddr returns the nth of some million addresses that need no setting up.
func loopbackAddr(n int) *net.TCPAddr {
	return &net.TCPAddr{IP: net.IPv4(127, byte(16+n>>16), byte(n>>8), byte(n))}
}

// start runs the nth agent of the fleet until ctx ends.
func (c *crowd) start(ctx context.Context, n int, cfg *tls.Config) *simulated {
	a := &simulated{
		crowd: c, tls: linkTLS(cfg), dialer: net.Dialer{LocalAddr: loopbackAddr(n), KeepAlive: -1},
		changed: make(chan struct{}, 1),
	}
	a.hello.Run = rand.Uint64()
	c.running.Go(func() { a.run(ctx) })
	return a
}

// cut ends the agent's carrier, as the loss of its edge would.
func (a *simulated) cut() { (*a.conn.Load()).Close() }

func (a *simulated) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		var attached bool
		var err error
		for _, i := range rand.Perm(len(a.edges)) {
			if attached, err = a.carry(ctx, a.edges[i]); attached || holdfast.ReasonOf(err) == holdfast.Busy {
				break
			}
		}
		wait := rand.N(idleStagger)
		if failures++; attached {
			failures = 0
		} else {
			wait = pace.Backoff(failures, maxBackoff, rand.Float64())
		}
		if refusal, ok := errors.AsType[*holdfast.Error](err); ok {
			wait, a.hello.Reason = max(wait, refusal.RetryAfter), string(refusal.Reason)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	if a.link != nil {
		a.link.Close(net.ErrClosed)
	}
}

// carry runs one carrier to its end.
func (a *simulated) carry(ctx context.Context, edge string) (attached bool, err error) {
	a.handshakes <- struct{}{}
	endHandshake := sync.OnceFunc(func() { <-a.handshakes })
	defer endHandshake()
	a.dialer.Deadline = time.Now().Add(attemptTimeout)
	raw, err := a.dialer.DialContext(ctx, "tcp", edge)
	if err != nil {
		return false, err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	a.conn.Store(&raw)
	a.count(func(t *tally) { t.Dials++ })
	_ = raw.SetDeadline(a.dialer.Deadline) // until Attach lifts it

	conn, began := tls.Client(link.Socket(raw), a.tls), time.Now()
	a.hello.Dialled = edge
	answer, err := greeting.Hello(ctx, conn, &a.hello)
	if err != nil {
		return false, err
	}
	resumed := bytes.Equal(answer.Link, a.hello.Link)
	if !resumed {
		if a.link != nil {
			a.link.Close(net.ErrClosed)
		}
		a.link = link.New(link.Config{Side: link.AgentSide, Grace: 2 * time.Minute, Changed: a.changed})
	}
	a.hello.Link, a.hello.Owner = answer.Link, answer.Owner
	carrier, err := a.link.Attach(link.Path{Conn: conn, Handshake: time.Since(began)})
	if err != nil {
		a.hello.Link = nil
		return false, err
	}
	ended := make(chan error, 1)
	go func() { ended <- carrier.Run() }()
	for !a.link.State().Attached {
		select {
		case <-a.changed:
		case err := <-ended:
			return false, err
		}
	}

	carrier.Tell(&wire.Sightings{Reached: a.edges})
	endHandshake()
	a.hello.Returning = true
	a.count(func(t *tally) {
		if t.Online++; resumed {
			t.Resumes++
		} else {
			t.Links++
		}
	})
	defer a.count(func(t *tally) { t.Online-- })
	return true, <-ended
}

// A crowdPlan is what a process of simulated agents reads from its standard input.
type crowdPlan struct {
	Edges       []string
	First       int // its first agent's number in the fleet
	Credentials []credential
	Gap         time.Duration // the least time from one agent's start to the next
}

var simulate = flag.Bool("simulate", false, "be a process of simulated agents")

// TestSimulatedAgents is no test, but the program that [startCrowds] runs. It writes its
// tally ten times a second, and ends with its input.
func TestSimulatedAgents(t *testing.T) {
	if !*simulate {
		t.Skip("the fleet's benchmark runs this")
	}
	var plan crowdPlan
	must(t, gob.NewDecoder(os.Stdin).Decode(&plan))
	c := newCrowd(plan.Edges...)
	go func() {
		for out := gob.NewEncoder(os.Stdout); out.Encode(c.counts()) == nil; {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	const group = 8
	tick := time.Tick(group * plan.Gap)
	for i, credential := range plan.Credentials {
		cfg, err := credential.config()
		must(t, err)
		if i%group == 0 {
			<-tick
		}
		// A fleet's first connections are no storm: few more begin than are answered.
		for i-c.counts().Links > 8*group {
			<-tick
		}
		c.start(t.Context(), plan.First+i, cfg)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// crowds are the processes of a simulated fleet.
type crowds struct {
	processes []*rig.Daemon
	latest    []atomic.Pointer[tally]
}

// agentsPerProcess stays under a limit of 20,000 descriptors.
const agentsPerProcess = 18_000

// startCrowds starts agents at no more than rate a second.
func startCrowds(t *turn, edges []string, fleet []credential, rate int) *crowds {
	self, err := os.Executable()
	must(t, err)
	processes := (len(fleet)-1)/agentsPerProcess + 1
	c, first := &crowds{latest: make([]atomic.Pointer[tally], processes)}, 0
	for share := range slices.Chunk(fleet, (len(fleet)-1)/processes+1) {
		stdin, plans := io.Pipe()
		tallies, stdout := io.Pipe()
		cmd := rig.Command(t, self, "-test.run=^TestSimulatedAgents$", "-simulate")
		cmd.Stdin, cmd.Stdout = stdin, stdout
		cmd.Env = []string{"GOGC=400"} // a collection holds up all of its agents at once
		latest := &c.latest[len(c.processes)]
		latest.Store(new(tally))
		c.processes = append(c.processes, cmd.Start())
		t.closeLater(tallies)
		go func() {
			for in, next := gob.NewDecoder(tallies), new(tally); in.Decode(next) == nil; next = new(tally) {
				latest.Store(next)
			}
		}()
		gap := time.Second * time.Duration(processes) / time.Duration(rate)
		must(t, gob.NewEncoder(plans).Encode(crowdPlan{edges, first, share, gap}))
		first += len(share)
	}
	return c
}

func (c *crowds) counts() (sum tally) {
	for i := range c.latest {
		t := c.latest[i].Load()
		sum = tally{sum.Online + t.Online, sum.Dials + t.Dials, sum.Links + t.Links, sum.Resumes + t.Resumes}
	}
	return sum
}
