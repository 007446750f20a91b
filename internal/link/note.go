package link

import "github.com/holdfast/holdfast/internal/wire"

// Notes are what the two sides tell each other about edges. They go ahead of
// queued data once the carrier is attached, and sending one never blocks: it
// replaces one that has yet to go, and is lost with its carrier.
type notes struct {
	unsent      *frame // guarded by the link's mutex
	onAdvice    func(*wire.Advice)
	onSightings func(*wire.Sightings)
}

// Advise sends the agent a note.
func (c *Carrier) Advise(a *wire.Advice) { c.note(carrierFrame(wire.TypeAdvice, wire.Marshal(a))) }

// Tell sends the gateway a note.
func (c *Carrier) Tell(s *wire.Sightings) { c.note(carrierFrame(wire.TypeSightings, wire.Marshal(s))) }

// OnAdvice has the read loop call f, which must neither block nor use the link.
// Call it before [Carrier.Run].
func (c *Carrier) OnAdvice(f func(*wire.Advice)) { c.notes.onAdvice = f }

// OnSightings is like [Carrier.OnAdvice].
func (c *Carrier) OnSightings(f func(*wire.Sightings)) { c.notes.onSightings = f }

func (c *Carrier) note(f *frame) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.err == nil {
		c.notes.unsent = f
		c.wake()
	}
}

func (n *notes) gather(batch []*frame) []*frame {
	if n.unsent != nil {
		batch, n.unsent = append(batch, n.unsent), nil
	}
	return batch
}

// receive skips a note that it cannot read. Nothing depends on one.
func (n *notes) receive(t wire.Type, payload []byte) {
	switch {
	case t == wire.TypeAdvice && n.onAdvice != nil:
		if advice := new(wire.Advice); wire.Unmarshal(t, payload, advice) == nil {
			n.onAdvice(advice)
		}
	case t == wire.TypeSightings && n.onSightings != nil:
		if sightings := new(wire.Sightings); wire.Unmarshal(t, payload, sightings) == nil {
			n.onSightings(sightings)
		}
	}
}
