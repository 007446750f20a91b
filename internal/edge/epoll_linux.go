package edge

import (
	"cmp"
	"context"
	"net"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
)

// epollEngine forwards with one event loop per core. A flow stays on the loop
// that accepted it, and has no goroutine, timer or buffer of its own.
type epollEngine struct {
	loops         []*loop
	closeListener func()
}

func newNativeEngine(e *Edge, ln *net.TCPListener) (engine, error) {
	listener, err := takeListener(ln)
	if err != nil {
		return nil, err
	}
	g := &epollEngine{closeListener: sync.OnceFunc(listener.close)}
	for n := cmp.Or(e.cfg.Loops, runtime.GOMAXPROCS(0)); len(g.loops) < n; {
		l, err := newLoop(e, listener, n)
		if err != nil {
			g.close()
			return nil, err
		}
		g.loops = append(g.loops, l)
	}
	return g, nil
}

func (g *epollEngine) run(ctx context.Context) error {
	defer g.close()
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range g.loops {
		group.Go(l.run)
		group.Go(func() error {
			<-ctx.Done()
			l.call(func() { l.stopped = true })
			return nil
		})
	}
	return group.Wait()
}

func (g *epollEngine) close() {
	g.closeListener()
	for _, l := range g.loops {
		l.close()
	}
}

func (g *epollEngine) stopAccepting() {
	for _, l := range g.loops {
		l.call(l.dropListener)
	}
	g.closeListener()
}

func (g *epollEngine) sweep(visit func(flow)) {
	for _, l := range g.loops {
		l.call(func() { l.sweep(visit) })
	}
}
