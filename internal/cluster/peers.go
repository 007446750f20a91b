package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	ping         control.Op = "ping"
	pingInterval            = 2 * time.Second
	// pingTimeout covers the answer too: a peer may die after it has taken the call.
	pingTimeout = 10 * time.Second
	// maxCalls leaves a channel room for the calls that race for its last places.
	maxCalls = link.MaxStreams / 2
	// failureMemory spares a crowd from waiting for the same failure in turn.
	failureMemory = 250 * time.Millisecond
	// maxUnknown is more than the gateways that can have gone within one outage.
	maxUnknown = 64
)

// Why another member could not be asked.
var (
	// ErrGone says that it has stopped, or been silent beyond Config.Patience.
	ErrGone = errors.New("the other gateway has gone")
	// ErrUnreachable says that it may well be running.
	ErrUnreachable = errors.New("the other gateway does not answer")
)

// A peer is another member's address, and the channels to it. It is kept after
// the membership has ended, which may only mean that it lost the database.
type peer struct {
	address string
	dialing chan struct{} // admits one dial at a time

	mu       sync.Mutex
	id       string
	member   bool
	channels []*control.Client
	failure  error // of the latest dial
	// failing is when dials began to fail, and failed when the latest did.
	failing, failed time.Time
}

// updatePeers takes up a list of members.
func (n *Node) updatePeers(members []store.Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ids := map[string]string{}
	for _, m := range members {
		if m.Address == "" || m.Address == n.Address() || n.ctx.Err() != nil {
			continue
		}
		ids[m.Address] = m.ID
		if n.peers[m.Address] == nil {
			n.addPeer(m.Address, "", nil)
		}
	}
	for address, p := range n.peers {
		p.mu.Lock()
		id, member := ids[address]
		if p.member = member; member && id != p.id {
			p.id, p.failure = id, nil
		}
		p.mu.Unlock()
	}
}

// addPeer needs the mutex.
func (n *Node) addPeer(address, id string, channels []*control.Client) {
	p := &peer{address: address, dialing: make(chan struct{}, 1), id: id, member: true, channels: channels}
	n.peers[address] = p
	n.tasks.Go(func() { n.maintain(p) })
}

// maintain keeps a channel to p open and proven, so that trouble shows before a
// stream needs it.
func (n *Node) maintain(p *peer) {
	defer p.hangUp()
	for {
		_, err := n.channel(n.ctx, p)
		if n.retire(p, err) {
			return
		}
		for _, channel := range p.open() {
			connection := channel.Connection()
			ctx, cancel := context.WithTimeout(n.ctx, pingTimeout)
			_, err := control.Ask[control.None](ctx, channel, ping, control.None{})
			// A channel that waits for a successor has a limit of its own.
			if cancel(); err != nil && n.ctx.Err() == nil && connection != 0 && channel.Connection() == connection {
				channel.Abort(&holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: the gateway that holds it does not answer"})
			}
		}
		if !n.pause(pingInterval) {
			return
		}
	}
}

// retire forgets p if it is neither a member nor there, and reports whether it did.
func (n *Node) retire(p *peer, dialled error) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case dialled == nil || n.ctx.Err() != nil || n.frozen:
	case p.member:
		n.log.Warn("cannot reach another gateway", "gateway", p.address, "error", p.failure)
	default:
		delete(n.peers, p.address)
		return true
	}
	return false
}

func (p *peer) hangUp() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	for _, channel := range p.open() {
		channel.Flush(ctx)
		channel.Abort(&holdfast.Error{Reason: holdfast.Shutdown, Detail: "the gateway is stopping"})
	}
}

// open returns the channels that have not ended.
func (p *peer) open() []*control.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.channels = slices.DeleteFunc(p.channels, func(c *control.Client) bool { return c.Context().Err() != nil })
	return slices.Clone(p.channels)
}

func (p *peer) withRoom() *control.Client {
	for _, channel := range p.open() {
		if channel.Calls() < maxCalls {
			return channel
		}
	}
	return nil
}

// channel returns a channel to p that has room for a call.
func (n *Node) channel(ctx context.Context, p *peer) (*control.Client, error) {
	if channel := p.withRoom(); channel != nil {
		return channel, nil
	}
	select {
	case p.dialing <- struct{}{}:
		defer func() { <-p.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if channel := p.withRoom(); channel != nil {
		return channel, nil
	}
	if err := p.verdict(n.cfg.Patience); err != nil {
		return nil, err
	}
	channel, err := n.dial(ctx, p.address)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if !n.note(p, channel, err) {
		return nil, link.ErrHandedOver
	}
	return channel, p.verdict(n.cfg.Patience)
}

// note records the result of a dial. It reports false if that has come too late for a snapshot.
func (n *Node) note(p *peer, channel *control.Client, err error) bool {
	n.mu.Lock()
	frozen := n.frozen
	if !frozen {
		p.note(channel, err)
	}
	n.mu.Unlock()
	if frozen && err == nil {
		channel.Close()
	}
	return !frozen
}

func (p *peer) note(channel *control.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = time.Now()
	if err == nil {
		p.channels = append(p.channels, channel)
	} else if p.failure == nil {
		p.failing = p.failed
	}
	p.failure = err
}

// verdict says what a dial that has just failed means, if there is one.
func (p *peer) verdict(patience time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.failure == nil || time.Since(p.failed) > failureMemory:
		return nil
	case !p.member || errno.Is(p.failure, errno.Refused) || time.Since(p.failing) > patience:
		return ErrGone
	}
	return ErrUnreachable
}

// Others returns the IDs of the other members that can be reached, as far as is known.
func (n *Node) Others() (ids []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.peers {
		p.mu.Lock()
		if p.failure == nil {
			ids = append(ids, p.id)
		}
		p.mu.Unlock()
	}
	return ids
}

func (n *Node) lookUp(id string) *peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.peers {
		p.mu.Lock()
		found := p.id == id
		p.mu.Unlock()
		if found {
			return p
		}
	}
	return nil
}

// find also knows a member that has joined since the last beat. All the agents of
// one that has gone ask for it at once, and the database is asked only once.
func (n *Node) find(ctx context.Context, id string) (*peer, error) {
	if p := n.lookUp(id); p != nil {
		return p, nil
	}
	select {
	case n.finding <- struct{}{}:
		defer func() { <-n.finding }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if slices.Contains(n.unknown, id) {
		return nil, ErrGone
	}
	ctx, cancel := n.whileDatabase(ctx)
	defer cancel()
	members, err := n.cfg.Store.Members(ctx)
	if err != nil {
		return nil, ErrUnreachable
	}
	n.updatePeers(members)
	if p := n.lookUp(id); p != nil {
		return p, nil
	}
	n.unknown = append(n.unknown[max(0, len(n.unknown)-maxUnknown):], id)
	return nil, ErrGone
}

// call has start begin a call on a channel to the member with that ID.
func (n *Node) call(ctx context.Context, id string, start func(*control.Client) error) error {
	p, err := n.find(ctx, id)
	if err != nil {
		return err
	}
	// A channel may have died unnoticed, and only a dial shows what became of its peer.
	for range 2 {
		var channel *control.Client
		if channel, err = n.channel(ctx, p); err != nil {
			return err
		}
		err = start(channel)
		// A successor resets the calls that it cannot carry on.
		answered := channel.Context().Err() == nil && holdfast.ReasonOf(err) != "" && holdfast.ReasonOf(err) != holdfast.Reset
		if err == nil || ctx.Err() != nil || answered || errors.Is(err, link.ErrHandedOver) {
			return err
		}
	}
	return fmt.Errorf("%w: %v", ErrUnreachable, err) //nolint:errorlint // its Reason would pass for an answer
}
