package edge

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

// Collector returns [Edge.Stats] as Prometheus metrics. They need no token, so
// they show no address of an origin.
func (e *Edge) Collector() prometheus.Collector { return collector{e} }

type collector struct{ edge *Edge }

// Describe announces nothing, since origins come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	family := func(kind prometheus.ValueType, name, help string, labels ...string) func(float64, ...string) {
		desc := prometheus.NewDesc("holdfast_edge_"+name, help, labels, nil)
		return func(value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
		}
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	var (
		connections = family(gauge, "connections", "Open client connections.")
		limit       = family(gauge, "max_connections", "The limit on connections that is in force.")
		stalled     = family(gauge, "stalled_bytes", "Bytes held for peers that have stopped reading.")
		accepted    = family(counter, "accepted_total", "Connections accepted, including those then refused.")
		aborted     = family(counter, "aborted_total", "Connections that a client or an origin broke off.")
		refused     = family(counter, "refused_total", "New connections turned away.", "reason")
		resets      = family(counter, "resets_total", "Connections that the edge reset.", "trigger")
		bytes       = family(counter, "bytes_total", "Bytes read for forwarding.", "from")

		up              = family(gauge, "origin_up", "1 if the origin is healthy.", "origin")
		draining        = family(gauge, "origin_draining", "1 if the origin was removed and still has connections.", "origin")
		flows           = family(gauge, "origin_connections", "Open connections to the origin.", "origin")
		connectFailures = family(counter, "origin_connect_failures_total", "Failed connects on behalf of clients.", "origin")
		checkFailures   = family(counter, "origin_check_failures_total", "Failed health checks.", "origin")
	)

	s := c.edge.Stats()
	connections(float64(s.Connections))
	limit(float64(s.MaxConnections))
	stalled(float64(s.StalledBytes))
	accepted(float64(s.Accepted))
	aborted(float64(s.Aborted))
	for reason, n := range s.Refused {
		refused(float64(n), reason)
	}
	for trigger, n := range s.Resets {
		resets(float64(n), trigger)
	}
	bytes(float64(s.ClientBytes), "client")
	bytes(float64(s.OriginBytes), "origin")
	for _, o := range s.Origins {
		number := strconv.Itoa(o.Number)
		up(oneIf(o.Healthy), number)
		draining(oneIf(o.Removed), number)
		flows(float64(o.Connections), number)
		connectFailures(float64(o.ConnectFailures), number)
		checkFailures(float64(o.CheckFailures), number)
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
