package cluster

import (
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/link"
)

// Names in a snapshot.
const (
	outgoingKind = "channel to a gateway"
	incomingKind = "channel from a gateway"
)

// A savedPeer is where a channel leads. Later releases read it by the names of its fields.
type savedPeer struct{ Address, ID string }

// keepChannels restores the predecessor's channels, and has this process save its own.
func (n *Node) keepChannels() {
	restored := map[savedPeer][]*control.Client{}
	control.RestoreChannels(n.cfg.Process, outgoingKind,
		func(to savedPeer) control.Redial { return n.redial(to.Address) },
		func(to savedPeer, channel *control.Client, calls []*link.Stream) {
			restored[to] = append(restored[to], channel)
			for _, call := range calls {
				n.cfg.Kept(call)
			}
		})
	n.mu.Lock()
	for to, channels := range restored {
		n.addPeer(to.Address, to.ID, channels)
	}
	n.mu.Unlock()
	n.cfg.Process.OnFreeze(n.saveChannels)
	n.server.KeepChannels(incomingKind)
}

func (n *Node) saveChannels() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.frozen = true; n.ctx.Err() != nil {
		return
	}
	for _, p := range n.peers {
		p.mu.Lock()
		to := savedPeer{p.address, p.id}
		p.mu.Unlock()
		for _, channel := range p.open() {
			control.SaveChannel(n.cfg.Process, outgoingKind, to, channel)
			n.tasks.Go(func() { channel.Close() })
		}
	}
}
