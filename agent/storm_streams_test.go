package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
)

// aftermath is how long a gateway may take to see that the database, or another
// gateway, is back.
const aftermath = 3 * time.Second

// A script is what one stream sends, and how.
type script struct {
	data []byte
	part int
	gap  time.Duration
	lag  time.Duration // before the echo is read
}

// newScript has up to 1<<bits bytes, in up to 20 parts.
func newScript(r *rand.Rand, bits int, maxGap time.Duration) script {
	data := make([]byte, 1+r.IntN(1<<r.IntN(bits+1)))
	_, _ = rand.NewChaCha8([32]byte{byte(r.Uint32()), byte(r.Uint32())}).Read(data)
	return script{data: data, part: 1 + len(data)/(1+r.IntN(20)), gap: upTo(r, maxGap)}
}

// rest reports false if the traffic is to end.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// runStreams echoes data on one stream after another.
func (s *storm) runStreams(ctx context.Context, r *rand.Rand, agent *station, upward bool, maxGap time.Duration) {
	for rest(ctx, upTo(r, maxGap)) {
		from, began := agent, time.Now()
		if !upward {
			from = pick(r, s.gateways)
		}
		p, script := from.now(), newScript(r, pick(r, []int{12, 16, 16, 19}), pick(r, []time.Duration{time.Millisecond, time.Second, 2 * time.Second}))
		if p.dead.Load() {
			continue
		}
		on, err := s.stream(p, agent, script)
		switch reason := holdfast.ReasonOf(err); {
		case err == nil:
			s.ledger.streams.Add(1)
		case p.dead.Load():
		case on == nil && !upward && (reason == holdfast.Offline || reason == holdfast.Busy && from.adrift.since(began.Add(-aftermath))):
		case slices.Contains([]holdfast.Reason{"", holdfast.Protocol, holdfast.Copied}, reason) || !s.mayFail(from, agent, s.ledger.owner(on), began) && !s.mayDrop(from, agent, on, began):
			s.fail("a stream that %s opened at %s with %s failed (%s): %v", from.name, clock(began), agent.name, reason, err)
		default:
			s.ledger.excused.Add(1)
		}
	}
}

// mayFail reports whether anything has happened that a stream need not survive.
// The death of a gateway that only relays is no such thing, and neither is a reload.
func (s *storm) mayFail(from, agent, owner *station, began time.Time) bool {
	lately := began.Add(-aftermath)
	return agent.down.since(began) || from.down.since(began) || slices.ContainsFunc(s.ownerOrAll(owner), func(owner *station) bool {
		crosses := from != agent && from != owner
		// Without the database it is expelled, and then only a channel vouches for it.
		forgotten := owner.adrift.since(lately) && (owner.parted.since(lately) ||
			slices.ContainsFunc(s.gateways, func(g *station) bool { return g.stopped(began.Add(-roundLength)) }))
		return owner.down.since(began) || forgotten || crosses && (owner.parted.since(lately) || from.parted.since(lately))
	})
}

// mayDrop reports whether a process was reloaded that held an end of the stream, as a Go
// program does.
func (s *storm) mayDrop(from, agent *station, on *link.Link, began time.Time) bool {
	holders := []*station{from, agent}
	if from == agent {
		holders = append(holders, s.ownerOrAll(s.ledger.owner(on))...)
	}
	return slices.ContainsFunc(holders, func(st *station) bool { return st.reloads.since(began) })
}

func (s *storm) ownerOrAll(owner *station) []*station {
	if owner == nil {
		return s.gateways
	}
	return []*station{owner}
}

// stream returns the agent's link, if the stream was opened.
func (s *storm) stream(from *process, agent *station, script script) (on *link.Link, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), stuck)
	defer cancel()
	var conn net.Conn
	if from.agent != nil {
		conn, err = from.agent.Dial(ctx, "echo")
	} else {
		conn, err = from.gateway.Dial(ctx, agent.name, "echo")
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("it was stuck: %v", err) //nolint:errorlint // no Reason excuses that
	} else if err != nil {
		return nil, err
	}
	// Another gateway's answer may come when the agent has long had a new link.
	if on = agent.acceptedOn.Load(); from.agent != nil {
		on = from.link()
	}
	server, err := s.play(conn, script, "a stream from "+from.name+" with "+agent.name, from.dead.Load)
	if server != nil && from.agent != nil {
		s.ledger.owners.Store(on, server)
	}
	return on, err
}

var errUnanswered = errors.New("before the first byte")

// play returns the gateway that has echoed the script, if one has said so. Whatever
// happens, conn must give no wrong byte, and no EOF before the last.
func (s *storm) play(conn net.Conn, script script, what string, dead func() bool) (server *station, err error) {
	ctx, cancel := context.WithCancel(s.t.Context())
	_ = conn.SetDeadline(time.Now().Add(stuck))
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()
	defer conn.Close()
	writer.Go(func() { // the read fails if a write does
		_ = binary.Write(conn, binary.BigEndian, int64(len(script.data)))
		for part := range slices.Chunk(script.data, script.part) {
			_, _ = conn.Write(part)
			rest(ctx, script.gap)
		}
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	})

	var index int8
	if err = binary.Read(conn, binary.BigEndian, &index); errors.Is(err, io.EOF) && !dead() {
		s.fail("%s gave EOF at once", what)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnanswered, err)
	}
	if index >= 0 && int(index) < len(s.gateways) {
		server = s.gateways[index]
	}
	time.Sleep(script.lag)
	got, err := io.ReadAll(conn)
	if right := bytes.HasPrefix(script.data, got); !right || err == nil && len(got) < len(script.data) {
		s.fail("%s gave %d bytes of %d (right so far: %v), and then %v", what, len(got), len(script.data), right, err)
	}
	return server, err
}

func (p *process) serveEchoes(ln net.Listener) {
	for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
		if p.agent != nil {
			p.acceptedOn.Store(p.link())
		}
		go p.storm.echo(conn, p.station, p.dead.Load)
	}
}

// echo first says which gateway it is. It is told how much to expect, so that it
// knows a false EOF from a dialler that has died.
func (s *storm) echo(conn net.Conn, at *station, dead func() bool) {
	defer conn.Close()
	_, _ = conn.Write([]byte{byte(at.index)}) // the read fails if this does
	var due, got int64
	err := binary.Read(conn, binary.BigEndian, &due)
	if err == nil {
		got, err = io.Copy(conn, conn)
	}
	if early := errors.Is(err, io.EOF) || err == nil && got != due; early && !dead() {
		s.fail("%s was given EOF after %d bytes of %d", at.name, got, due)
	}
	if err != nil {
		bridge.Of(conn).Abort(err)
	}
}
