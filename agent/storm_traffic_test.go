package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
)

const (
	stormTopic = "storm"
	// A stream that takes longer than this is stuck.
	streamLimit = 5 * time.Minute
)

// A lane is one agent's messages in one direction.
type lane struct {
	agent  string
	upward bool
}

// A ledger counts what got through.
type ledger struct {
	streams atomic.Int64

	mu            sync.Mutex
	sent, handled map[lane]int
	latest        map[lane]holdfast.Message
}

func (l *ledger) settled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Equal(l.sent, l.handled)
}

func pause(ctx context.Context, r *rand.Rand, most time.Duration) bool {
	time.Sleep(time.Duration(r.Int64N(int64(most))))
	return ctx.Err() == nil
}

// runStreams echoes data on one stream after another. A stream may fail only if
// a process at its ends has restarted, and never with EOF or a wrong byte.
func (s *storm) runStreams(ctx context.Context, r *rand.Rand, i int, upward bool) {
	for pause(ctx, r, 3*time.Second) {
		h, g, before := s.ends(i)
		var conn net.Conn
		var err error
		dialling, cancel := context.WithTimeout(s.t.Context(), streamLimit)
		if upward {
			conn, err = h.Dial(dialling, "echo")
		} else {
			conn, err = g.Dial(dialling, stormAgent(i), "echo")
		}
		cancel()
		if err == nil {
			err = s.echo(conn, r)
		} else if !upward && holdfast.ReasonOf(err) == holdfast.Offline {
			continue
		}
		_, _, after := s.ends(i)
		restarted, reason := after != before || after%2 == 1, holdfast.ReasonOf(err)
		if err != nil && (!restarted || reason == holdfast.Protocol || reason == "") {
			s.t.Errorf("a stream of %s failed (upward: %v): %v", stormAgent(i), upward, err)
			return
		}
	}
}

func (s *storm) echo(conn net.Conn, r *rand.Rand) error {
	sent := make([]byte, 1+r.IntN(1<<r.IntN(18)))
	_, _ = rand.NewChaCha8([32]byte{byte(r.Uint32()), byte(r.Uint32())}).Read(sent)
	part, gap := 1+len(sent)/(1+r.IntN(20)), time.Duration(r.IntN(1000))*time.Millisecond
	_ = conn.SetDeadline(time.Now().Add(streamLimit))
	var writer sync.WaitGroup
	defer writer.Wait()
	defer conn.Close()
	writer.Go(func() { // the read fails if a write does
		for rest := sent; len(rest) > 0; rest = rest[min(part, len(rest)):] {
			_, _ = conn.Write(rest[:min(part, len(rest))])
			time.Sleep(gap)
		}
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	})

	got, err := io.ReadAll(conn)
	if !bytes.HasPrefix(sent, got) || err == nil && len(got) < len(sent) {
		s.t.Errorf("a stream gave %d bytes of %d (right so far: %v), and then %v", len(got), len(sent), bytes.HasPrefix(sent, got), err)
	}
	if err == nil {
		s.ledger.streams.Add(1)
	}
	return err
}

// runMessages numbers its messages, and repeats one with its key until Send
// has said yes.
func (s *storm) runMessages(ctx context.Context, r *rand.Rand, i int, upward bool) {
	for n := 0; pause(ctx, r, 8*time.Second); n++ {
		m := holdfast.Message{Topic: stormTopic, Key: fmt.Sprint(n), Body: fmt.Appendf(nil, "%d %*s", n, r.IntN(1<<r.IntN(15)), "")}
		for s.send(i, upward, m) != nil {
			time.Sleep(time.Second)
		}
		s.ledger.mu.Lock()
		s.ledger.sent = set(s.ledger.sent, lane{stormAgent(i), upward}, n+1)
		s.ledger.mu.Unlock()
	}
}

func (s *storm) send(i int, upward bool, m holdfast.Message) (err error) {
	h, g, _ := s.ends(i)
	if upward {
		_, err = h.Send(s.t.Context(), m)
	} else {
		m.Agent = stormAgent(i)
		_, err = g.Send(s.t.Context(), m)
	}
	return err
}

// handler requires each lane's messages in order, and once but for a retry.
func (s *storm) handler(agent string, upward bool) holdfast.Handler {
	return func(_ context.Context, m holdfast.Message) error {
		from := lane{agent, upward}
		if upward {
			from.agent = m.Agent
		}
		select {
		case s.arrivals <- from:
		default:
		}
		var n int
		_, _ = fmt.Sscan(string(m.Body), &n)
		l := &s.ledger
		l.mu.Lock()
		defer l.mu.Unlock()
		last := l.latest[from]
		if retry := m.ID == last.ID && m.Attempt > last.Attempt; !retry && n != l.handled[from] {
			s.t.Errorf("%+v: message %d (attempt %d) came when %d was due", from, n, m.Attempt, l.handled[from])
		}
		l.handled, l.latest = set(l.handled, from, n+1), set(l.latest, from, m)
		return nil
	}
}

func set[V any](m map[lane]V, key lane, value V) map[lane]V {
	if m == nil {
		m = map[lane]V{}
	}
	m[key] = value
	return m
}
