package agentcmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/version"
)

const (
	// Further clients wait in the listener's queue.
	adminClients = 16
	adminTimeout = 5 * time.Second
	maxRequest   = 16 << 10
	// As when the process has no descriptor to spare.
	acceptPause = 100 * time.Millisecond
)

// serveAdmin answers one HTTP request on each connection, until ctx ends. Three
// pages of text are not worth net/http and Prometheus's client, which together
// would add megabytes to holdfast-agent.
func serveAdmin(ctx context.Context, ln net.Listener, status func() agent.Status) {
	defer context.AfterFunc(ctx, func() { ln.Close() })()
	var servers sync.WaitGroup
	for range adminClients {
		servers.Go(func() {
			for {
				switch conn, err := ln.Accept(); {
				case err == nil:
					answerAdmin(ctx, conn, status)
				case errors.Is(err, net.ErrClosed):
					return
				default:
					time.Sleep(acceptPause)
				}
			}
		})
	}
	servers.Wait()
}

func answerAdmin(ctx context.Context, conn net.Conn, status func() agent.Status) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if conn.SetDeadline(time.Now().Add(adminTimeout)) == nil {
		_, _ = io.WriteString(conn, adminResponse(conn, status)) // the client's loss
	}
}

func adminResponse(from io.Reader, status func() agent.Status) string {
	request := textproto.NewReader(bufio.NewReader(io.LimitReader(from, maxRequest)))
	first, _ := request.ReadLine() // the next read fails too
	_, err := request.ReadMIMEHeader()
	method, rest, _ := strings.Cut(first, " ")
	target, protocol, _ := strings.Cut(rest, " ")
	path, _, _ := strings.Cut(target, "?")

	code, body := "200 OK", ""
	switch {
	case err != nil, !strings.HasPrefix(protocol, "HTTP/1."):
		code, body = "400 Bad Request", "this is not an HTTP/1 request\n"
	case method != "GET" && method != "HEAD":
		code, body = "405 Method Not Allowed", "use GET\n"
	case path == "/metrics":
		body = metrics(status())
	case path == "/healthz":
		body = "ok\n"
	case path != "/readyz":
		code, body = "404 Not Found", "try /metrics, /healthz or /readyz\n"
	default:
		body = "ready\n"
		if s := status(); !s.Connected {
			code, body = "503 Service Unavailable", strings.TrimSuffix("not connected: "+string(s.Reason), ": ")+"\n"
		}
	}
	head := fmt.Sprintf("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"+
		"Content-Length: %d\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n", code, len(body))
	if method == "HEAD" {
		return head
	}
	return head + body
}

// metrics writes s in Prometheus's text format.
func metrics(s agent.Status) string {
	var text strings.Builder
	family := func(name, kind, help string) func(labels string, value float64) {
		fmt.Fprintf(&text, "# HELP holdfast_%s %s\n# TYPE holdfast_%[1]s %[3]s\n", name, help, kind)
		return func(labels string, value float64) { fmt.Fprintf(&text, "holdfast_%s%s %g\n", name, labels, value) }
	}
	gauge := func(name, help string, value float64) { family(name, "gauge", help)("", value) }
	label := func(name, value string) string { return fmt.Sprintf("{%s=%q}", name, value) }
	oneIf := map[bool]float64{true: 1}

	family("build_info", "gauge", "Always 1, labelled with the version.")(label("version", version.String()), 1)
	gauge("agent_connected", "Whether the gateway has accepted the agent's carrier.", oneIf[s.Connected])
	gauge("agent_network_up", "Whether the host has a network.", oneIf[s.Signals.Network])
	gauge("agent_round_trip_seconds", "Time for the gateway to answer a ping.", s.Signals.RTT.Seconds())
	family("agent_moves_total", "counter", "Carriers that have taken over from another.")("", float64(s.Moves))
	gauge("agent_streams", "Open streams.", float64(s.Streams))
	gauge("agent_backlog_messages", "Messages that the gateway has yet to store.", float64(s.Backlog))
	gauge("agent_inbox_messages", "Messages that wait for a consumer here.", float64(s.Inbox))
	gauge("agent_dead_letters", "Messages that a handler has given up on.", float64(s.DeadLetters))
	gauge("agent_store_failing", "Whether the message database is failing.", oneIf[s.StoreError != ""])
	gauge("agent_goroutines", "Goroutines of the process.", float64(runtime.NumGoroutine()))

	if sample := family("agent_last_reason", "gauge", "Always 1, labelled with why the last carrier ended or failed."); s.Reason != "" {
		sample(label("reason", string(s.Reason)), 1)
	}
	inUse := family("agent_edge_in_use", "gauge", "Whether the carrier runs through this edge.")
	for _, edge := range s.Ranking {
		inUse(label("edge", edge.Addr.String()), oneIf[edge.Addr == s.Edge])
	}
	handshake := family("agent_edge_handshake_seconds", "gauge", "Time of a TLS handshake through each edge that answered a probe.")
	for _, edge := range s.Ranking {
		if edge.Handshake > 0 {
			handshake(label("edge", edge.Addr.String()), edge.Handshake.Seconds())
		}
	}
	return text.String()
}
