package edge

import (
	"errors"
	"net/netip"
	"sync/atomic"
)

// A refusal is why a new connection was turned away. Zero means that it was not.
type refusal uint8

const (
	refusedTotal refusal = iota + 1
	refusedSource
	refusedDescriptors
	refusedPorts
	refusedNoOrigin
)

var refusalNames = [...]string{
	refusedTotal:       "max_connections",
	refusedSource:      "max_per_source",
	refusedDescriptors: "descriptors",
	refusedPorts:       "source_ports",
	refusedNoOrigin:    "no_origin",
}

// A trigger is why the edge reset a flow. Zero means that it did not.
type trigger uint8

const (
	resetUnhealthy trigger = iota + 1
	resetRemoved
	resetIdle
	resetStalled
	resetShutdown
)

var triggerNames = [...]string{
	resetUnhealthy: "unhealthy",
	resetRemoved:   "removed",
	resetIdle:      "idle",
	resetStalled:   "stalled",
	resetShutdown:  "shutdown",
}

type counters struct {
	accepted, aborted      atomic.Uint64
	fromClient, fromOrigin atomic.Uint64
	refused                [len(refusalNames)]atomic.Uint64
	resets                 [len(triggerNames)]atomic.Uint64
	stalledBytes           atomic.Int64
}

// Stats is a snapshot of an edge. Totals count from its start.
type Stats struct {
	Connections    int // open now
	MaxConnections int // the limit in force
	StalledBytes   int64

	Accepted                 uint64
	Aborted                  uint64            // flows that a client or an origin broke off
	Refused                  map[string]uint64 // new connections turned away, by reason
	Resets                   map[string]uint64 // flows that the edge ended, by trigger
	ClientBytes, OriginBytes uint64            // read from each side

	Origins []OriginStats
}

// OriginStats describes one address of an origin.
type OriginStats struct {
	// Number counts from 1 in the order that origins were added. It stands for
	// Addr wherever a stranger may look.
	Number          int
	Addr            netip.AddrPort
	Healthy         bool
	Removed         bool // listed until its last flow ends
	Connections     int
	ConnectFailures uint64
	CheckFailures   uint64
}

// Stats returns the edge's current figures.
func (e *Edge) Stats() Stats {
	s := Stats{
		Connections:    e.limits.open(),
		MaxConnections: e.limits.maxTotal,
		StalledBytes:   e.count.stalledBytes.Load(),
		Accepted:       e.count.accepted.Load(),
		Aborted:        e.count.aborted.Load(),
		Refused:        byName(refusalNames[:], e.count.refused[:]),
		Resets:         byName(triggerNames[:], e.count.resets[:]),
		ClientBytes:    e.count.fromClient.Load(),
		OriginBytes:    e.count.fromOrigin.Load(),
	}
	for _, o := range e.origins.table().all {
		s.Origins = append(s.Origins, OriginStats{
			Number:          o.number,
			Addr:            o.addr,
			Healthy:         !o.down.Load(),
			Removed:         o.removed.Load() != nil,
			Connections:     int(o.flows.Load()),
			ConnectFailures: o.connectFailures.Load(),
			CheckFailures:   o.checkFailures.Load(),
		})
	}
	return s
}

func byName(names []string, counts []atomic.Uint64) map[string]uint64 {
	m := make(map[string]uint64, len(names))
	for i := 1; i < len(names); i++ {
		m[names[i]] = counts[i].Load()
	}
	return m
}

// Ready returns nil if the edge is accepting connections and has a healthy
// origin for them, and otherwise says which is not so.
func (e *Edge) Ready() error {
	if !e.accepting.Load() {
		return errors.New("shutting down")
	}
	if !e.origins.table().anyHealthy() {
		return errors.New("no healthy origin")
	}
	return nil
}
