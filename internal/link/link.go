// Package link multiplexes streams over a succession of carriers, and replays
// what a lost carrier did not deliver. docs/reference/protocol.md is its specification.
//
// A link is handed carriers and never dials. One mutex guards a link with all
// of its streams and carriers. Each carrier has a read loop, which runs in
// [Carrier.Run], and a write loop, which exists only while there is something
// to write. The read loop waits for no application while memory lasts. After
// [Carrier.Start], an idle carrier has neither loop.
package link

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

// Side is the end of a link that this process holds.
type Side int

// Each side's value is the ID of the first stream that it opens.
const (
	AgentSide   Side = 1 // dials, pings and chooses generations
	GatewaySide Side = 2
)

func (s Side) other() Side { return AgentSide + GatewaySide - s }

// Config describes one end of a link.
type Config struct {
	Side Side
	// Grace is the outage that the link must survive.
	Grace time.Duration
	// Channel makes a link that is watched as little as a [Local] one, but takes carriers as
	// any other does. The gateway's side ends with its carrier, unless PeerReloads is
	// set and the peer has said that it is being frozen.
	Channel, PeerReloads bool

	// Memory pays for windows and logs beyond their guaranteed size, and
	// Streams for the streams that the peer opens. Links may share them.
	Memory, Streams *Budget
	// OpenGap, if set, is the pace at which the peer may open streams beyond a
	// burst of MaxStreams.
	OpenGap time.Duration
	// Opened, if set, is told of each stream that the peer opens, and returns how
	// long it must wait for the sake of other links. It must not use the link.
	Opened func() time.Duration
	// Active, if set, is told of each frame of the peer's streams. It must be quick, and
	// must not use the link.
	Active func()

	// Incoming is called by the read loop with each stream that the peer opens,
	// and must not block. The stream must be closed or aborted in the end, and
	// accepted before use. If Incoming is nil, nothing is exposed.
	Incoming func(*Stream)
	// Report, if set, is told of the start and the end of each stream. It must neither
	// block nor use the link.
	Report func(Report)
	// Changed, if set, is told without blocking that State has changed, or that
	// the link has ended.
	Changed chan<- struct{}
}

// A Link is one end of the state that an agent and a gateway share.
type Link struct {
	cfg    Config
	local  bool // see Local
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu         sync.Mutex
	err        error     // why the link ended
	drained    sync.Cond // signalled when the log or the streams empty, a pong comes, or the carrier goes
	carrier    *Carrier
	generation uint64
	expiry     *time.Timer // runs while no carrier is attached
	remote     net.Addr
	rtt        time.Duration

	streams    map[uint64]*Stream
	nextID     uint64    // for a stream of ours
	nextPeerID uint64    // the lowest that the peer has not used
	users, own streamCap // for users' services, and for reserved ones
	opens      pace.Allowance
	growth     quota // of all windows beyond their base
	overdraft  quota // of all unread data beyond its window
	arrived    int   // bytes of DATA, for all streams; it may wrap

	pause, peerPause holdfast.Pause

	received uint64 // counted frames
	log      replayLog
	urgent   queue     // OPEN, CREDIT and refusals, which go before any data
	turns    []*Stream // those with frames queued, served round robin
}

// New returns a link that waits for its first carrier.
func New(cfg Config) *Link {
	l := &Link{
		cfg:        cfg,
		local:      cfg.Channel,
		nextID:     uint64(cfg.Side),
		nextPeerID: uint64(cfg.Side.other()),
		opens:      pace.Allowance{Burst: MaxStreams, Every: cfg.OpenGap},
		users:      streamCap{limit: MaxStreams, shared: cfg.Streams},
		own:        streamCap{limit: maxReserved, shared: cfg.Streams.reserved()},
		growth:     quota{limit: maxGrowth, shared: cfg.Memory},
		overdraft:  quota{limit: maxOverdraft, shared: cfg.Memory.reserved()},
		log:        replayLog{memory: cfg.Memory},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.drained.L = &l.mu
	return l
}

// Context ends when the link does, with the reason as its cause.
func (l *Link) Context() context.Context { return l.ctx }

// State is a snapshot of a link.
type State struct {
	// Attached says that both sides have committed to the current carrier.
	Attached bool
	// Overdue says that the carrier owes an answer and has been silent for too
	// long. Only the agent's side judges this.
	Overdue bool
	// Heard is when bytes last arrived on the carrier, and Pong when a ping was
	// last answered. Both are zero without a carrier.
	Heard, Pong time.Time
	RTT         time.Duration
	// Streams counts all that are open, and UserStreams those that are not to a reserved service.
	Streams, UserStreams int
}

// State returns the link's present state.
func (l *Link) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := State{RTT: l.rtt, Streams: len(l.streams), UserStreams: l.users.ours + l.users.theirs}
	if c := l.carrier; c != nil {
		s.Attached, s.Overdue, s.Heard, s.Pong = c.attached, c.overdue, c.pulse.heard, c.pongAt
	}
	return s
}

// Drain waits until the peer has acknowledged all that was written, unless ctx
// ends first or there is no carrier. A channel waits for its next one.
func (l *Link) Drain(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.await(ctx, &l.drained, func() bool {
		return l.err != nil || l.carrier == nil && !l.cfg.Channel || l.log.frames.len == 0 && !l.hasQueued()
	})
}

// AwaitIdle waits until no stream is open and the peer has acknowledged all
// that was written, unless ctx or the link ends first.
func (l *Link) AwaitIdle(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.await(ctx, &l.drained, func() bool { return l.err != nil || len(l.streams) == 0 && l.log.frames.len == 0 })
}

// Close ends the link and fails its streams with why, which the peer is told
// if there is a carrier.
func (l *Link) Close(why error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(why, true)
}

// await waits on cond, with the mutex held, until ready is true or ctx ends.
func (l *Link) await(ctx context.Context, cond *sync.Cond, ready func() bool) {
	defer context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		cond.Broadcast()
	})()
	for !ready() && ctx.Err() == nil {
		cond.Wait()
	}
}

func (l *Link) end(why error, tell bool) {
	if l.err != nil {
		return
	}
	l.err = why
	l.cancel(why)
	if c := l.carrier; c != nil && tell {
		c.farewell = carrierFrame(wire.TypeGoAway, wire.Marshal(wire.FailureOf(why)))
		c.wake()
		c.retire(why, linger)
	} else if c != nil {
		c.retire(why, 0)
	}
	l.stopExpiry()
	l.log.clear()
	l.urgent.clear()
	l.turns = nil
	for _, s := range l.streams {
		s.fail(why)
	}
	l.drained.Broadcast()
	l.changed()
}

// startExpiry starts the grace period, unless it is running. The agent holds
// on a little longer, since it needs time to come back after an outage, and the
// gateway longer still, so that it does not drop what the agent would resume.
func (l *Link) startExpiry(cause error) {
	lost := &holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: no carrier for " + l.cfg.Grace.String()}
	if !l.outlives(cause) {
		lost.Detail = "link lost: " + cause.Error()
		l.end(lost, false)
		return
	}
	if l.expiry != nil {
		return
	}
	margin := l.cfg.Grace / 32
	if l.cfg.Side == GatewaySide {
		margin *= 2
	}
	var timer *time.Timer
	timer = time.AfterFunc(l.cfg.Grace+margin, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.expiry == timer {
			l.end(lost, false)
		}
	})
	l.expiry = timer
}

func (l *Link) stopExpiry() {
	if l.expiry != nil {
		l.expiry.Stop()
		l.expiry = nil
	}
}

func (l *Link) changed() { wake.Up(l.cfg.Changed) }
