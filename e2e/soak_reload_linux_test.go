package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// TestRealBinariesStayFlatThroughReloads reloads the daemons under streams and messages,
// and in the first third also kills them in the middle of it. It is apart from the other
// soak, in which a reload would wipe out the growth that it looks for.
func TestRealBinariesStayFlatThroughReloads(t *testing.T) {
	needSoak(t)
	s := &reloadSoak{reloadBed: startReloadBed(t, gatewaySettings, agentSettings), t: t}
	go serveEchoes(s.Listen(gatewayBackend))
	go serveEchoes(s.Listen(agentBackend))

	length := *soak / 3
	ctx, stop := context.WithTimeout(t.Context(), length)
	defer stop()
	load, ctx := errgroup.WithContext(ctx)
	for _, entrance := range slices.Repeat([]string{upEntrance, downEntrance}, 3) {
		load.Go(func() error { return s.runStreams(ctx, entrance) })
	}

	var reloads int
	samples := map[string][]float64{}
	daemons := map[string]*installed{"gateway": s.gateway, "agent": s.agent}
	for began := time.Now(); ctx.Err() == nil; reloads++ {
		finishSending := s.startSending(reloads)
		start := time.Now()
		s.reloadSome()
		if time.Since(began) < length/3 {
			s.crashInReload(time.Since(start))
		}
		finishSending()
		time.Sleep(time.Second)
		for name, d := range daemons {
			sample(samples, name, d.Pid())
		}
	}
	if err := load.Wait(); err != nil {
		t.Fatal(err)
	}
	s.wantMessages(reloads)
	t.Logf("%d rounds of reloads and %d crashes; %d streams whole and %d ended by a crash; %d messages",
		reloads, s.phase.Load()/2, s.whole.Load(), s.ended.Load(), 2*reloads*soakBatch)
	wantFlat(t, samples)
}

type reloadSoak struct {
	*reloadBed
	t            *testing.T
	phase        atomic.Int64 // odd from a crash until streams work again
	whole, ended atomic.Int64
}

func (s *reloadSoak) reloadSome() {
	switch rand.N(4) {
	case 0:
		s.gateway.reload()
	case 1:
		s.agent.reload()
	case 2:
		s.reloadBoth()
	default:
		addr := s.EdgeAddrs[rand.N(len(s.EdgeAddrs))]
		s.Edges[addr].Kill()
		s.reloadBoth()
		s.Edges[addr].Restart().WaitPort(addr)
	}
}

// crashInReload kills a daemon at some point of a reload that takes about that long.
func (s *reloadSoak) crashInReload(takes time.Duration) {
	d := []*installed{s.gateway, s.agent}[rand.N(2)]
	d.Signal(syscall.SIGHUP)
	time.Sleep(rand.N(takes))
	s.phase.Add(1)
	defer s.phase.Add(1)
	d.Restart()
	for _, entrance := range []string{upEntrance, downEntrance} {
		rig.Eventually(s.t, "a stream through "+entrance, func() bool { return s.echo(entrance, 1, 0) == nil })
	}
}

// runStreams lets a stream fail only across a crash, and only by a reset.
func (s *reloadSoak) runStreams(ctx context.Context, entrance string) error {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		phase := s.phase.Load()
		err := s.echo(entrance, 1<<rand.N(24), max(0, rand.N(4*time.Second)-2*time.Second))
		crashed := phase%2 == 1 || s.phase.Load() != phase
		switch {
		case err == nil:
			s.whole.Add(1)
		case crashed && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED)):
			s.ended.Add(1)
		default:
			return fmt.Errorf("a stream through %s (across a crash: %v): %w", entrance, crashed, err)
		}
	}
	return nil
}

// echo reads only after lag, by when a small stream is half-closed and a large one stalled.
func (s *reloadSoak) echo(entrance string, size int64, lag time.Duration) error {
	conn, err := s.DialContext(s.t.Context(), "tcp", entrance)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	written := make(chan error, 1)
	go func() {
		_, err := io.Copy(conn, seededBytes(1, size))
		_ = conn.(*net.TCPConn).CloseWrite() // the read fails if this does
		written <- err
	}()
	time.Sleep(lag)
	var matched atomic.Int64
	if err := compareBytes(conn, seededBytes(1, size), &matched); err != nil || matched.Load() == size {
		return err
	}
	// The kernel reports a reset once, and the writer may have had it.
	return errors.Join(fmt.Errorf("EOF after %d bytes of %d", matched.Load(), size), <-written)
}

func batchOf(round int) []byte {
	var lines []byte
	for i := range soakBatch {
		lines = fmt.Appendf(lines, "%d.%d\n", round, i)
	}
	return lines
}

// startSending sends a batch each way. One that fails is sent again, under its key.
func (s *reloadSoak) startSending(round int) (finish func()) {
	command := func(from ...string) *rig.Cmd {
		return s.Holdfast(append([]string{"send", "soak", "--lines", "--key", fmt.Sprint(round)}, from...)...).Input(string(batchOf(round)))
	}
	senders := [][]string{{"--dir", s.agent.dir}, {"--dir", s.gateway.dir, "--to", "acme"}}
	var running []*rig.Daemon
	for _, from := range senders {
		running = append(running, command(from...).Start())
	}
	return func() {
		for i, from := range senders {
			if running[i].Wait().Status != 0 {
				command(from...).Output()
			}
		}
	}
}

// wantMessages wants each to have arrived once, and in order.
func (s *reloadSoak) wantMessages(rounds int) {
	var want []byte
	for round := range rounds {
		want = append(want, batchOf(round)...)
	}
	for _, d := range []*installed{s.gateway, s.agent} {
		consumer := s.Holdfast("recv", "--dir", d.dir, "soak", "--follow").Start()
		rig.Eventually(s.t, "every message", func() bool { return strings.Count(consumer.Stdout(), "\n") >= rounds*soakBatch })
		var got []byte
		for _, r := range parseRecords(s.t, consumer.Stop().Stdout) {
			got = fmt.Appendf(got, "%s\n", *r.Body)
		}
		if !bytes.Equal(got, want) {
			s.t.Errorf("%s has received %q", d.dir, got)
		}
	}
}
