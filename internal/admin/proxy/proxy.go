// Package proxy speaks HTTP's proxy requests and SOCKS5, with streams to agents as the
// only destinations. A host is SERVICE.AGENT, and its port means nothing.
package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// openTimeout bounds a client's wait for an agent that is between two edges.
const openTimeout = 30 * time.Second

// A Proxy serves clients that have been let in.
type Proxy struct {
	Dial func(ctx context.Context, agent, service string) (net.Conn, error)
	// Status returns the HTTP status of one of Dial's errors.
	Status func(error) int
	// Stopping ends when streams must finish.
	Stopping context.Context
	Log      *slog.Logger
	// Process, if set, parks each CONNECT without TLS at a reload, under [Kind] and with Notes.
	Process *handover.Process
	Notes   map[string]string
}

// splitHost takes a host without its port.
func splitHost(host string) (agent, service string, err error) {
	service, agent, dotted := strings.Cut(host, ".")
	if _, err := netip.ParseAddr(host); err == nil || !dotted {
		return "", "", fault.Invalid("the host %.200q is not SERVICE.AGENT, as in web.acme-01; this proxy leads to agents alone", host)
	}
	return agent, service, cmp.Or(names.Service(service), names.Agent(agent))
}

func (p Proxy) open(ctx context.Context, host string) (stream net.Conn, err error) {
	agent, service, err := splitHost(host)
	if err == nil {
		opening, cancel := context.WithTimeout(ctx, openTimeout)
		defer cancel()
		defer context.AfterFunc(p.Stopping, cancel)()
		stream, err = p.Dial(opening, agent, service)
	}
	if err == nil {
		return stream, nil
	}
	if holdfast.ReasonOf(err) == "" {
		err = fault.New(holdfast.Unavailable, "%v", err)
	}
	if !p.Process.Leaving() {
		p.Log.Warn("cannot open a stream", "host", host[:min(len(host), 255)], "reason", holdfast.ReasonOf(err), "error", err)
	}
	return nil, err
}

// join tells the client that its stream is open, and carries it to its end.
func (p Proxy) join(ctx context.Context, client *clientConn, opened []byte, stream net.Conn) {
	b := client.bridge(p.Notes)
	b.Ends[1], b.Held[1] = bridge.Of(stream), opened
	p.carry(ctx, b)
}

// carry runs a bridge. The end of ctx resets both its ends at once.
func (p Proxy) carry(ctx context.Context, b *bridge.Bridge) {
	defer context.AfterFunc(ctx, func() { b.Abort(fault.New(holdfast.Reset, "the proxy's client has gone, or may not go on")) })()
	if err := p.Process.Join(p.Stopping, Kind, b); err != nil {
		p.Log.Debug("stream failed", "reason", holdfast.ReasonOf(err), "error", err)
	}
}

// Names in a snapshot.
const (
	Kind     = "CONNECT"
	hostNote = "host" // of one that has yet to be answered
)

// park reports whether a CONNECT that has no stream yet was left to a successor.
func (p Proxy) park(client *clientConn, host string) bool {
	if !p.Process.Leaving() || !client.bare() {
		return false
	}
	notes := map[string]string{hostNote: host}
	maps.Copy(notes, p.Notes)
	return p.Process.Park(Kind, client.bridge(notes))
}

// Resume carries on a CONNECT that a predecessor has parked.
func (p Proxy) Resume(ctx context.Context, b *bridge.Bridge) {
	if b.Ends[1] != nil {
		p.carry(ctx, b)
		return
	}
	client := &clientConn{Conn: bridge.ConnOf(b.Ends[0]), early: b.Held[0]}
	_ = client.SetLinger(-1) // or a refusal would end in a reset
	p.answerConnect(ctx, client, b.Notes[hostNote])
}
