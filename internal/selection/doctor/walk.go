package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/selection/proxy"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

// Less than this misleads nobody who compares logs, and may be a slow path.
const maxSkew = time.Minute

// An attempt is what came of one connection.
type attempt struct {
	Path
	handshake handshake // if it failed, Path has no step for it yet
	stalled   bool      // TCP connected, and then something went unanswered
}

// walk goes as far as it can through the edge at target.
func (cfg *Config) walk(ctx context.Context, target string, dns Step) Path {
	if cfg.Transport != "" && cfg.Transport != holdfast.TransportTLS {
		return cfg.walkInside(ctx, target, dns, []holdfast.Transport{cfg.Transport})
	}
	path := cfg.walkDirectly(ctx, target, dns)
	inspection := path.Steps[len(path.Steps)-1]
	if inspection.Problem != TLSInspection || cfg.Transport != "" {
		return path
	}
	inside := cfg.walkInside(ctx, target, dns, []holdfast.Transport{holdfast.TransportWebSocket, holdfast.TransportPoll})
	beyond := slices.IndexFunc(inside.Steps, func(s Step) bool { return s.Hop == HTTPS || s.Hop == Clock })
	if beyond < 0 {
		return path
	}
	inside.Steps = slices.Insert(inside.Steps, beyond, inspection)
	return inside
}

func (cfg *Config) walkDirectly(ctx context.Context, target string, dns Step) Path {
	try := func(ctx context.Context) attempt { return cfg.try(ctx, target, dns, holdfast.TransportTLS) }
	first := try(ctx)
	if first.stalled && sock.CanLimitSegments {
		var full, small attempt
		var both sync.WaitGroup
		both.Go(func() { full = try(ctx) })
		both.Go(func() { small = try(sock.WithSmallSegments(ctx)) })
		both.Wait()
		if full.stalled && (small.Works || small.Steps[len(small.Steps)-1].Hop == Identity) {
			tcp := small.step(TCP)
			*tcp = tcp.fail(LargePacketsDropped, fmt.Errorf("small packets got through, but for full-sized ones: %w", cfg.noAnswer()))
			return small.Path
		}
	}
	if first.handshake.err != nil {
		first.Steps = append(first.Steps, cfg.explain(ctx, target, first.handshake))
	}
	return first.Path
}

// try does what the agent would, short of attaching, with full-sized data.
func (cfg *Config) try(ctx context.Context, target string, dns Step, t holdfast.Transport) attempt {
	path := attempt{Path: Path{Edge: target, Steps: []Step{dns}}}
	conn, steps := cfg.connect(ctx, target)
	path.Steps = append(path.Steps, steps...)
	if conn == nil {
		// Only with TLS is there anything large to say to a proxy.
		path.stalled = cfg.Proxy != nil && cfg.Proxy.Scheme == "https" && steps[len(steps)-1].Problem == BlockedPort
		return path
	}
	conn, h := cfg.open(ctx, conn, target, t)
	defer conn.Close()
	if h.err != nil {
		path.handshake, path.stalled = h, errors.Is(h.err, errNoAnswer)
		return path
	}
	secured := Step{Hop: HTTPS, Took: h.took}
	if path.Transport = t; t == holdfast.TransportTLS {
		secured.Hop = TLS
	}
	path.Steps = append(path.Steps, secured)
	clock := cfg.checkDates(h.chain[0])
	if cfg.Certificate == nil {
		// Only the gateway could have finished that handshake.
		path.Steps, path.Works = append(path.Steps, clock, Step{Hop: Origin}), true
		return path
	}

	origin, identity := Step{Hop: Origin}, Step{Hop: Identity}
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	hello, err := greeting.Hello(ctx, h.conn, greeting.Padded())
	origin.Took = time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		err, path.stalled = cfg.noAnswer(), true
	}
	if theirs := time.UnixMilli(hello.GetTimeMs()); hello.GetTimeMs() != 0 && cfg.Now().Sub(theirs).Abs() > maxSkew {
		clock = clock.fail(WrongClock, fmt.Errorf("this host says %s and the gateway %s", stamp(cfg.Now()), stamp(theirs)))
	}
	path.Steps, path.Works = append(path.Steps, clock), err == nil

	_, refused := errors.AsType[wire.Refusal](err)
	switch reason := holdfast.ReasonOf(err); {
	case err == nil:
		path.Steps = append(path.Steps, origin, identity)
	case reason == holdfast.Incompatible, reason == holdfast.Protocol:
		path.Steps = append(path.Steps, origin.fail(Incompatible, err))
	case !refused, reason == holdfast.Shutdown:
		path.Steps = append(path.Steps, origin.fail(OriginDead, err))
	case reason == holdfast.Busy:
		path.Steps = append(path.Steps, origin.fail(Busy, err))
	case reason == holdfast.Revoked:
		path.Steps = append(path.Steps, origin, identity.fail(Revoked, err))
	default:
		path.Steps = append(path.Steps, origin, identity.fail(Refused, err))
	}
	return path
}

var errNoAnswer = errors.New("no answer")

func (cfg *Config) noAnswer() error { return fmt.Errorf("%w within %v", errNoAnswer, cfg.Timeout) }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// connect returns a connection to target, or nil if the last step failed.
func (cfg *Config) connect(ctx context.Context, target string) (net.Conn, []Step) {
	ctx, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	if cfg.Proxy != nil {
		return cfg.tunnel(ctx, target)
	}
	start := time.Now()
	conn, err := cfg.Dial(ctx, "tcp", target)
	step := Step{Hop: TCP, Took: time.Since(start)}
	switch {
	case err == nil:
		return conn, []Step{step}
	case errno.Is(err, errno.Reset): // it accepted, and reset faster than we looked
		return nil, []Step{step, Step{Hop: Origin}.fail(OriginDead, err)}
	case errno.Is(err, errno.Refused):
		return nil, []Step{step.fail(EdgeDown, err)}
	case errno.Is(err, errno.NoRoute):
		return nil, []Step{step.fail(NoRoute, err)}
	}
	return nil, []Step{step.fail(BlockedPort, err)}
}

func (cfg *Config) tunnel(ctx context.Context, target string) (net.Conn, []Step) {
	start, reached := time.Now(), false
	first := Step{Hop: Proxy}
	conn, err := proxy.Dial(ctx, func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := cfg.Dial(ctx, network, addr)
		first.Took, reached = time.Since(start), err == nil
		return conn, err
	}, cfg.Proxy, target)
	second := Step{Hop: TCP, Took: time.Since(start) - first.Took}
	switch reason := holdfast.ReasonOf(err); {
	case err == nil:
		return conn, []Step{first, second}
	case !reached:
		return nil, []Step{first.fail(ProxyUnreachable, err)}
	case reason == holdfast.ProxyCredentials:
		return nil, []Step{first.fail(ProxyCredentials, err)}
	case reason == holdfast.Proxy:
		return nil, []Step{first.fail(ProxyRefuses, err)}
	}
	return nil, []Step{first, second.fail(BlockedPort, err)}
}
