package gateway

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mailbox"
)

func (g *Gateway) mountMessages(server *admin.Server) {
	server.Handle("POST /api/v1/agents/{agent}/messages/{topic}", endpoint(http.StatusAccepted, g.postMessage))
	server.Handle("GET /api/v1/messages/{id}", endpoint(http.StatusOK, g.getFate))
}

type messageReply struct {
	ID   string        `json:"id"`
	Fate holdfast.Fate `json:"fate,omitempty"`
}

func (g *Gateway) postMessage(r *http.Request) (messageReply, error) {
	m, err := messageOf(r)
	if err != nil {
		return messageReply{}, err
	}
	id, err := g.Send(r.Context(), m)
	return messageReply{ID: id}, err
}

func (g *Gateway) getFate(r *http.Request) (messageReply, error) {
	fate, err := g.Fate(r.Context(), r.PathValue("id"))
	return messageReply{ID: r.PathValue("id"), Fate: fate}, err
}

// messageOf refuses what it does not understand: a misspelt key or TTL that was
// ignored would repeat a command, or run a stale one.
func messageOf(r *http.Request) (m holdfast.Message, err error) {
	m = holdfast.Message{Agent: r.PathValue("agent"), Topic: r.PathValue("topic"), Headers: map[string]string{}}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return m, fault.Invalid("the query is malformed: %v", err)
	}
	for name, values := range query {
		header, isHeader := strings.CutPrefix(name, "header.")
		switch {
		case len(values) > 1:
			return m, fault.Invalid("the parameter %q is given twice", name)
		case isHeader:
			m.Headers[header] = values[0]
		case name == "key":
			m.Key = values[0]
		case name == "ttl":
			if m.TTL, err = time.ParseDuration(values[0]); err != nil {
				return m, fault.Invalid("the ttl %q is not a duration like 90s or 2h", values[0])
			}
		default:
			return m, fault.Invalid("the parameter %q is none of key, ttl and header.NAME", name)
		}
	}
	if m.Body, err = io.ReadAll(io.LimitReader(r.Body, holdfast.MaxBody+1)); err != nil {
		return m, fault.Invalid("the body is incomplete: %v", err)
	}
	return m, nil
}

type messageCollector struct {
	box                      *mailbox.Mailbox
	events, refusals, stored *prometheus.Desc
}

func newMessageCollector(box *mailbox.Mailbox) messageCollector {
	describe := func(name, help, label string) *prometheus.Desc {
		return prometheus.NewDesc("holdfast_gateway_"+name, help, []string{label}, nil)
	}
	return messageCollector{
		box:      box,
		events:   describe("messages_total", "Messages, by what happened to them here.", "event"),
		refusals: describe("message_refusals_total", "Batches that were left with their agents for later.", "reason"),
		stored:   describe("messages", "Messages in the database.", "state"),
	}
}

func (c messageCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.events
	out <- c.refusals
	out <- c.stored
}

func (c messageCollector) Collect(out chan<- prometheus.Metric) {
	n := c.box.Counts()
	for event, count := range map[string]uint64{
		"sent": n.Sent, "delivered": n.Delivered, "received": n.Received, "duplicate": n.Duplicates,
		"handled": n.Handled, "failed": n.Failed, "expired": n.Expired, "interrupted": n.Interrupted,
	} {
		out <- prometheus.MustNewConstMetric(c.events, prometheus.CounterValue, float64(count), event)
	}
	for reason, count := range map[holdfast.Reason]uint64{holdfast.Busy: n.Busy, holdfast.Quota: n.Quota} {
		out <- prometheus.MustNewConstMetric(c.refusals, prometheus.CounterValue, float64(count), string(reason))
	}
	// A database in trouble must not take the other metrics with it.
	if t, err := c.box.Totals(context.Background()); err == nil {
		for state, count := range map[string]int64{"queued": t.Queued, "waiting": t.Waiting, "dead": t.Dead} {
			out <- prometheus.MustNewConstMetric(c.stored, prometheus.GaugeValue, float64(count), state)
		}
	}
}
