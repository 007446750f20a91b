// Package port is the HTTP server behind every daemon's --admin flag. It serves
// /metrics, /healthz and /readyz to whoever can reach it, and keeps room for
// those three whatever its other clients do.
package port

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/sock"
)

const (
	// The admin port must not eat the descriptors that the daemon works with.
	maxConnections = 64
	// MaxRequests bounds those to other routes, which may be slow or never end,
	// and leaves the rest of the connections to health checks.
	MaxRequests = 48
	// MaxDetached bounds the requests that have left both counts: see [Detach].
	MaxDetached = 8192
	// One more waits this long for its turn, which is enough in a burst.
	queueTimeout = time.Second

	maxHeaderBytes = 16 << 10
	maxFormBytes   = 64 << 10
	headerTimeout  = 5 * time.Second
	// RequestTimeout is for reading a request and for writing its reply. [Detach] lifts it.
	RequestTimeout = 30 * time.Second
	// Longer than the usual scrape interval, so that Prometheus keeps its connection.
	idleTimeout = 90 * time.Second
	// Requests under way get this long when the daemon stops.
	shutdownTimeout = 2 * time.Second
)

// A Mux holds the routes of an admin port.
type Mux struct {
	routes   *http.ServeMux
	proxy    http.Handler  // may be nil
	requests chan struct{} // a semaphore
}

// NewMux returns a Mux with the three open routes. Anyone can read the text of
// ready's error. A nil ready means always ready.
func NewMux(metrics http.Handler, ready func() error) *Mux {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", metrics)
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready != nil {
			if err := ready(); err != nil {
				http.Error(w, logs.Escape(err.Error()), http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ready")
	})
	return &Mux{routes: routes, requests: make(chan struct{}, MaxRequests)}
}

// Handle mounts h at a pattern of [http.ServeMux]. A request that has reached h
// is never cut off to make room for another.
func (m *Mux) Handle(pattern string, h http.Handler) { m.routes.Handle(pattern, m.limit(h)) }

// HandleForms is like Handle, for a handler that reads a form before it knows who has sent
// it. The request gets a place only once its body has arrived, of which h sees up to 64 KiB.
func (m *Mux) HandleForms(pattern string, h http.Handler) {
	limited := m.limit(h)
	m.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		form, err := io.ReadAll(io.LimitReader(r.Body, maxFormBytes))
		if err != nil {
			http.Error(w, "the body is incomplete", http.StatusBadRequest)
			return
		}
		arrived := *r
		arrived.Body = io.NopCloser(bytes.NewReader(form))
		limited.ServeHTTP(w, &arrived)
	})
}

// HandleProxy gives h the requests that are [ForProxy], whatever their paths.
func (m *Mux) HandleProxy(h http.Handler) { m.proxy = m.limit(h) }

// ForProxy reports whether the client of a request takes the server for a proxy.
func ForProxy(r *http.Request) bool {
	return r.Method == http.MethodConnect || r.URL.IsAbs()
}

func (m *Mux) limit(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := clientOf(r)
		defer c.hold()()
		select {
		case m.requests <- struct{}{}:
			c.leave = sync.OnceFunc(func() { <-m.requests })
			defer c.leave()
			h.ServeHTTP(w, r)
		case <-time.After(queueTimeout):
			w.Header().Set("Connection", "close")
			w.Header().Set("Retry-After", "1")
			w.Header().Set("Content-Type", "application/json") // as the API's own failures are
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"reason":%q,"error":"%d requests are under way; try again"}`+"\n", holdfast.Unavailable, MaxRequests)
		}
	})
}

// Detach is for a handler that has authenticated a request, and will now hold it for
// long. It lifts the server's deadlines, and gives the request's place and that of
// its connection to others. It fails with the Reason Busy if there is no room.
// Outside a [Mux] it only lifts the deadlines.
func Detach(w http.ResponseWriter, r *http.Request) error {
	if c := clientOf(r); c != nil {
		if !sock.Bridged.Available() || !c.detach() {
			return fault.New(holdfast.Busy, "too many requests are waiting; try again")
		}
		c.leave()
	}
	deadlines := http.NewResponseController(w)
	_, _ = deadlines.SetReadDeadline(time.Time{}), deadlines.SetWriteDeadline(time.Time{}) // a writer may have none
	return nil
}

// Serve answers requests on ln until ctx ends, and then returns nil. The
// contexts of requests end with ctx. The logger may be nil.
func (m *Mux) Serve(ctx context.Context, ln net.Listener, logger *slog.Logger) error {
	clients := newListener(ln)
	srv := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			clientOf(r).markSpoken()
			// Clients that never pause must take turns too.
			if clients.full() {
				w.Header().Set("Connection", "close")
			}
			if m.proxy != nil && ForProxy(r) {
				m.proxy.ServeHTTP(w, r)
			} else {
				m.routes.ServeHTTP(w, r)
			}
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       clients.add,
		ConnState:         clients.track,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       RequestTimeout,
		WriteTimeout:      RequestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          ErrorLog(logger),
	}
	defer srv.Close()
	served := make(chan error, 1)
	go func() { served <- srv.Serve(clients) }()

	var err error
	select {
	case err = <-served:
	case <-ctx.Done():
		clients.dismissNewcomers()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		_ = srv.Shutdown(grace) // Close ends whatever is left
		err = <-served
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("admin server: %w", err)
}

// ErrorLog files a library's free-form lines under one message, so that they
// are rate-limited together. The logger may be nil.
func ErrorLog(logger *slog.Logger) *log.Logger {
	return slog.NewLogLogger(errorLog{logs.Limit(logger).Handler()}, slog.LevelWarn)
}

type errorLog struct{ slog.Handler }

func (h errorLog) Handle(ctx context.Context, r slog.Record) error {
	filed := slog.NewRecord(r.Time, r.Level, "admin server error", r.PC)
	filed.AddAttrs(slog.String("error", r.Message))
	return h.Handler.Handle(ctx, filed)
}
