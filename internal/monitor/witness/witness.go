// Package witness is an edge's part in monitoring. In each round it probes its
// own listener and the other edges, reports to the gateway, and is told what to
// probe next. It holds no secret, and keeps no history: what cannot be reported
// at once is dropped, so a gateway's outage leaves no failures behind.
package witness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/version"
	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/wire/probe"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
)

// The bounds of the pace that a gateway can ask for.
const (
	MinInterval = 50 * time.Millisecond
	MaxInterval = time.Hour
)

const (
	// Until a gateway has set the pace, look for one often: an edge is not
	// published before it is heard from or probed.
	firstInterval = time.Second
	firstTimeout  = 2 * time.Second
	// reportTimeout is for each origin. It leaves the gateway time to probe the
	// edge before answering.
	reportTimeout = 8 * time.Second
)

// Config describes a witness.
type Config struct {
	// Origins returns the gateways as "host:port". It is asked for each report.
	Origins func() []string
	Pin     pin.Pin
	// Watch is the edge's listen address. An unspecified host means loopback.
	Watch netip.AddrPort
	// Binds are the local addresses to dial from. None leaves it to the system.
	Binds []netip.Addr
	// Traffic returns the edge's open connections and the bytes that it has
	// forwarded so far. If it is nil, the system's own counts stand in.
	Traffic func() (connections int, bytes uint64)

	Dial   probe.DialFunc // nil means the system's, from Binds
	Logger *slog.Logger   // nil discards
}

type witness struct {
	Config
	meter  meter
	origin int    // which of the origins answered last
	status string // what was last logged about reports
}

// Run probes and reports until ctx ends. No failure stops it.
func Run(ctx context.Context, cfg Config) {
	cfg.Logger = logs.Limit(cfg.Logger)
	w := &witness{Config: cfg}
	if w.Traffic == nil {
		w.Traffic = (&hostTraffic{port: cfg.Watch.Port()}).read
	}
	job := Assignment{Interval: firstInterval, Timeout: firstTimeout}
	for {
		began := time.Now()
		reply, err := w.deliver(ctx, w.round(ctx, job), began)
		if ctx.Err() != nil {
			return
		}
		w.logStatus(reply, err)
		if err == nil {
			job = reply.Assignment
			job.Interval = min(max(job.Interval, MinInterval), MaxInterval)
			job.Targets = job.Targets[:min(len(job.Targets), MaxTargets)]
		}
		// Jitter pulls apart the edges that were started together.
		select {
		case <-time.After(time.Until(began.Add(job.Interval - rand.N(job.Interval/10)))):
		case <-ctx.Done():
			return
		}
	}
}

func (w *witness) round(ctx context.Context, job Assignment) *Report {
	ctx, cancel := context.WithTimeout(ctx, job.Timeout)
	defer cancel()
	report := &Report{Listen: w.Watch, Version: version.String(), Pin: w.Pin}
	var (
		probes sync.WaitGroup
		mu     sync.Mutex
	)
	probes.Go(func() { report.Load = w.meter.read(w.Traffic()) })
	for _, target := range job.Targets {
		probes.Go(func() {
			if result, tried := w.probe(ctx, target); tried {
				mu.Lock()
				defer mu.Unlock()
				report.Mesh = append(report.Mesh, result)
			}
		})
	}
	report.Self, _ = w.probe(ctx, Target{Addr: dialable(w.Watch), ServerName: job.ServerName})
	probes.Wait()
	return report
}

func (w *witness) probe(ctx context.Context, target Target) (Result, bool) {
	// An address on the gateway's private network may have no way to public ones.
	dial := w.dialer(func(bind netip.Addr) bool {
		ip := target.Addr.Addr()
		return bind.Is4() == ip.Is4() && bind.IsLoopback() == ip.IsLoopback() && bind.IsPrivate() == ip.IsPrivate()
	})
	times, err := probe.Run(ctx, dial, target.Addr.String(), w.Pin.TLSConfig(target.ServerName))
	return ResultOf(target.Addr, times, err)
}

// dialable turns a listen address into one that reaches it from the same host.
func dialable(listen netip.AddrPort) netip.AddrPort {
	if listen.Addr().IsUnspecified() {
		// A listener on [::] takes IPv4 too, and not every host has ::1.
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), listen.Port())
	}
	return listen
}

// dialer dials from the first bind address that suits and works, or from any
// address if none suits.
func (w *witness) dialer(suits func(bind netip.Addr) bool) probe.DialFunc {
	if w.Dial != nil {
		return w.Dial
	}
	return func(ctx context.Context, network, addr string) (conn net.Conn, err error) {
		for _, bind := range w.Binds {
			if suits(bind.Unmap()) {
				d := net.Dialer{LocalAddr: &net.TCPAddr{IP: bind.AsSlice()}}
				if conn, err = d.DialContext(ctx, network, addr); err == nil {
					return conn, nil
				}
			}
		}
		if err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

// deliver gives report to the first origin that answers.
func (w *witness) deliver(ctx context.Context, report *Report, began time.Time) (Reply, error) {
	origins := w.Origins()
	err := errors.New("no origin is known")
	for range origins {
		w.origin %= len(origins)
		var reply Reply
		if reply, err = w.exchange(ctx, origins[w.origin], report, began); err == nil {
			return reply, nil
		}
		err = fmt.Errorf("origin %s: %w", origins[w.origin], err)
		w.origin++
	}
	return Reply{}, err
}

func (w *witness) exchange(ctx context.Context, origin string, report *Report, began time.Time) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	raw, err := w.dialer(func(netip.Addr) bool { return true })(ctx, "tcp", origin)
	if err != nil {
		return Reply{}, err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	if _, err := raw.Write(proxyproto.Header{Local: true}.AppendV2(nil)); err != nil {
		return Reply{}, err
	}
	cfg := w.Pin.TLSConfig("")
	cfg.NextProtos = []string{ALPN}
	conn := tls.Client(raw, cfg)
	if err := conn.HandshakeContext(ctx); err != nil {
		return Reply{}, err
	}
	report.Age = time.Since(began)
	if err := Write(conn, Request{Report: report}); err != nil {
		return Reply{}, err
	}
	return Read[Reply](conn)
}

// logStatus logs only changes.
func (w *witness) logStatus(reply Reply, err error) {
	const hungUp = "hung up"
	status := "counted" + reply.Refusal
	// Which of these a refusal gives depends on whether a read or a write meets it.
	if errors.Is(err, io.EOF) || errno.Is(err, errno.Reset, errno.BrokenPipe) {
		status = hungUp
	} else if err != nil {
		status = cause(err)
	}
	switch {
	case status == w.status:
	case status == hungUp:
		w.Logger.Warn("cannot report to the gateway", "error", err,
			"advice", "if it is running, check that this host comes from a source of a registered edge: see its log, and --bind")
	case err != nil:
		w.Logger.Warn("cannot report to the gateway", "error", err)
	case reply.Refusal != "":
		w.Logger.Warn("the gateway ignores this edge's reports", "why", logs.Printable(reply.Refusal))
	default:
		w.Logger.Info("reporting to the gateway", "interval", reply.Assignment.Interval)
	}
	w.status = status
}
