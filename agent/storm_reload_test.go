package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

// A bridged stream runs between two programs that outlast every daemon, so a reload
// must keep it:
//
//	client → a daemon's forwarded port → the other daemon's exposed service → back end
const bridgedService = "bridged"

// localPath has so little room that a reader who lags stalls the stream behind it.
func localPath() simnet.Options { return simnet.Options{Buffer: 1 << 10} }

func (st *station) backend() string { return netip.AddrPortFrom(st.ip, 7000).String() }

// entrance is the port that st forwards over the link of an agent, which may be st.
func (st *station) entrance(agent *station) string {
	return netip.AddrPortFrom(st.ip, 8000+uint16(agent.ip.As4()[3])).String()
}

func neverDead() bool { return false }

// startBackend starts a server that is often slow to read.
func (s *storm) startBackend(st *station) {
	st.programs = s.net.Start(st.ip)
	s.t.Cleanup(func() { st.programs.Kill(true) })
	ln, err := st.programs.ListenOver(st.backend(), localPath())
	must(s.t, err)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				rest(s.t.Context(), oftenNone(4*time.Second))
				s.echo(conn, st, neverDead)
			}()
		}
	}()
}

func oftenNone(most time.Duration) time.Duration { return max(0, rand.N(2*most)-most) }

// dialBackend takes its time, so that a reload finds streams that are still being dialled.
func (p *process) dialBackend(ctx context.Context, addr string) (net.Conn, error) {
	rest(ctx, oftenNone(time.Second))
	return p.DialContext(ctx, "tcp", addr)
}

// Listen returns a listener that a reload keeps.
func (p *process) Listen(_ context.Context, addr string) (net.Listener, error) {
	return p.listenOver(addr, simnet.Options{})
}

func (p *process) listenOver(addr string, path simnet.Options) (net.Listener, error) {
	return p.handover.ListenWith(addr, func() ([]handover.Socket, error) {
		ln, err := p.ListenOver(addr, path)
		socket, _ := ln.(handover.Socket)
		return []handover.Socket{socket}, err
	})
}

func (p *process) bridgeAtAgent() error {
	return errors.Join(
		p.agent.Expose(bridgedService, p.backend()),
		p.forward(p.station, func(ctx context.Context) (net.Conn, error) { return p.agent.Dial(ctx, bridgedService) }))
}

func (p *process) bridgeAtGateway() error {
	err := p.gateway.Expose(bridgedService, gateway.Backend{Addr: p.backend()})
	for _, agent := range p.storm.agents {
		err = errors.Join(err, p.forward(agent, func(ctx context.Context) (net.Conn, error) { return p.gateway.Dial(ctx, agent.name, bridgedService) }))
	}
	return err
}

// forward notes the refusals that a client, who sees only a reset, must put up with.
func (p *process) forward(agent *station, open func(context.Context) (net.Conn, error)) error {
	ln, err := p.listenOver(p.entrance(agent), localPath())
	if err != nil {
		return err
	}
	log := cmp.Or(p.logger(), slog.New(slog.DiscardHandler))
	p.handover.Forward(p.forwarding, &p.forwards, agent.name, ln, log, func(ctx context.Context) (net.Conn, error) {
		began := time.Now()
		conn, err := open(ctx)
		reason := holdfast.ReasonOf(err)
		excused := reason == holdfast.Offline || reason == holdfast.Busy && p.adrift.since(began.Add(-aftermath)) || errors.Is(err, context.DeadlineExceeded)
		if excused && !p.handover.Leaving() {
			p.refused.begin()()
		}
		return conn, err
	})
	return nil
}

// runBridged is like runStreams. A client that lags has often closed its half by then.
func (s *storm) runBridged(ctx context.Context, r *rand.Rand, agent *station, upward bool, maxGap time.Duration) {
	for rest(ctx, upTo(r, maxGap)) {
		from, began := agent, time.Now()
		if !upward {
			from = pick(r, s.gateways)
		}
		script := newScript(r, pick(r, []int{12, 16, 16, 18}), pick(r, []time.Duration{time.Millisecond, time.Second}))
		script.lag = upTo(r, pick(r, []time.Duration{1, 10 * time.Second}))
		switch server, err := s.bridged(from, agent, script); {
		case err == nil:
			s.ledger.streams.Add(1)
		case errors.Is(err, errUnanswered) && from.refused.since(began):
		case errors.Is(err, os.ErrDeadlineExceeded) && !from.down.since(began), !s.mayFail(from, agent, server, began):
			s.fail("a bridged stream that %s opened at %s with %s failed: %v", from.name, clock(began), agent.name, err)
		default:
			s.ledger.excused.Add(1)
		}
	}
}

func (s *storm) bridged(from, agent *station, script script) (server *station, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), stuck)
	defer cancel()
	conn, err := from.programs.DialContext(ctx, "tcp", from.entrance(agent))
	if err != nil {
		return nil, err
	}
	return s.play(conn, script, "a bridged stream from "+from.name+" with "+agent.name, neverDead)
}

// The steps of a reload, at each of which the process may crash.
const (
	noStep       = ""
	whenFrozen   = "when it is frozen"
	whenStopping = "while it stops"
	atExec       = "at the exec"
	whenRestored = "before it has adopted its streams"
	whenSettled  = "as soon as it has taken over"
)

func (s *storm) pickStation() *station {
	return pick(s.r, pick(s.r, [][]*station{s.agents, s.gateways}))
}

// reloadSome reloads up to three daemons at the same moment.
func (s *storm) reloadSome() {
	for range pick(s.r, []int{1, 1, 2, 3}) {
		s.reload(s.pickStation(), noStep)
	}
}

func (s *storm) crashInReload() {
	s.reload(s.pickStation(), pick(s.r, []string{whenFrozen, whenStopping, atExec, whenRestored, whenSettled}))
}

// reload takes the steps of a daemon's command, of which only the exec is simulated.
func (s *storm) reload(st *station, crashAt string) {
	execTime, pause, afterCommit := upTo(s.r, time.Second), s.span(), s.r.IntN(2) == 0
	if st.restarting.Swap(true) {
		return
	}
	s.faults.Go(func() {
		defer st.restarting.Store(false)
		defer st.reloads.begin()()
		p, began := st.now(), time.Now()
		var up func()
		crashes := func(step string) bool {
			if step == crashAt {
				s.ledger.tell("%s crashes %s, and is away for %v", st.name, step, pause)
				up = st.down.begin()
				p.kill(false)
			}
			return step == crashAt
		}
		defer func() {
			if up != nil {
				time.Sleep(pause)
				s.start(st)
				up()
			}
		}()

		s.ledger.tell("%s is reloaded", st.name)
		if err := p.handover.Reload(); err != nil {
			if !st.adrift.since(began.Add(-aftermath)) {
				s.fail("%s cannot be reloaded: %v", st.name, err)
			}
			return
		}
		if crashes(whenFrozen) {
			return
		}
		if crashAt == whenStopping {
			s.zombies.Go(p.close)
			atCommit(p.db, afterCommit, func() { crashes(whenStopping) })
			return
		}
		p.close()
		if crashes(atExec) {
			return
		}
		next := p.exec()
		time.Sleep(execTime)
		if p = next; !p.open() || crashes(whenRestored) {
			return
		}
		p.settle()
		kept, _ := p.handover.Kept(s.t.Context()) // it has settled
		s.ledger.tell("%s has taken over %d streams", st.name, kept)
		s.ledger.reloads.Add(1)
		s.ledger.kept.Add(int64(kept))
		crashes(whenSettled)
	})
}

// exec returns a successor that has the snapshot and the sockets, and has yet to start.
func (p *process) exec() *process {
	var snapshot bytes.Buffer
	sockets, err := p.handover.Export(&snapshot)
	p.dead.Store(true)
	p.db.Cut()
	p.Exec(sockets)
	next := p.storm.newProcess(p.station, p.Process)
	if err := errors.Join(err, next.handover.Import(&snapshot, sockets)); err != nil {
		p.storm.fail("%s cannot hand over: %v", p.name, err)
	}
	return next
}
