package bench

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
)

const (
	busyAgents  = 200
	busyWindow  = 4 * time.Second
	heldStreams = 4000
)

// A busyRun is real agents at one gateway on PostgreSQL, behind one edge.
type busyRun struct {
	*cluster
	agents []*agent.Agent
	idle   usage
	table  sheet
}

// BenchmarkBusyAgents measures what each piece of work adds to the cost of idle agents.
// The agents take turns at a rate that leaves CPU to spare, so messages travel singly.
func BenchmarkBusyAgents(b *testing.B) {
	t := &turn{TB: b}
	defer t.end()
	var handled atomic.Int64
	webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handled.Add(1) }))
	t.Cleanup(webhook.Close)
	r := &busyRun{cluster: newCluster(t, true, 1), table: sheet{corner: "For each"}}
	r.start(1, "--webhook", webhook.URL)
	for i := range busyAgents {
		r.agents = append(r.agents, r.realAgent(fmt.Sprint("a", i), i, r.edgeAddrs...))
	}
	time.Sleep(settleTime)
	before := r.usage()
	time.Sleep(settleTime)
	r.idle = r.rateSince(before)

	memory := rss(t, r.gateways[0].Pid())
	held := make([]net.Conn, heldStreams)
	for i := range held {
		var err error
		held[i], err = r.open(i, echoStream)
		must(t, err)
		must(t, request(held[i], make([]byte, 64)))
	}
	r.table.put("Stream that is open and quiet", "gateway KiB", (rss(t, r.gateways[0].Pid())-memory)/1024/heldStreams)
	r.measure("Request of 64 bytes on an open stream", 2000, func(i int) error { return request(held[i%heldStreams], make([]byte, 64)) })
	for _, stream := range held {
		stream.Close()
	}
	time.Sleep(time.Second)

	r.measure("Stream that is opened for one request", 500, func(i int) error {
		stream, err := r.open(i, echoStream)
		if err != nil {
			return err
		}
		defer stream.Close()
		return request(stream, make([]byte, 64))
	})
	mib := make([]byte, 1<<20)
	r.measure("Stream that brings 1 MiB", 50, func(i int) error {
		stream, err := r.open(i, sinkStream)
		if err != nil {
			return err
		}
		defer stream.Close()
		_, err = stream.Write(mib)
		return err
	})
	const rate = 200
	r.measure("Message of 256 bytes, until its agent knows that the webhook took it", rate, func(i int) error {
		a := r.agents[i%busyAgents]
		id, err := a.Send(t.Context(), holdfast.Message{Topic: "t", Body: make([]byte, messageSize)})
		if err == nil {
			_, err = a.Await(t.Context(), id)
		}
		return err
	})
	if got, want := handled.Load(), int64(rate*busyWindow.Seconds()); got != want {
		b.Errorf("the webhook got %d messages of %d", got, want)
	}
	r.table.report(b)
}

// open returns a stream of the ith agent in turn, of a kind that [serveStream] knows.
func (r *busyRun) open(i int, kind byte) (net.Conn, error) {
	stream, err := r.agents[i%busyAgents].Dial(r.t.Context(), "bench")
	if err == nil {
		_, err = stream.Write([]byte{kind})
	}
	return stream, err
}

// measure adds a row for work that is begun rate times a second.
func (r *busyRun) measure(name string, rate int, work func(i int) error) {
	var workers errgroup.Group
	workers.SetLimit(heldStreams / 2) // so that no two share a stream
	n, before := rate*int(busyWindow/time.Second), r.usage()
	for i := range n {
		time.Sleep(time.Until(before.at.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		workers.Go(func() error { return work(i) })
	}
	must(r.t, workers.Wait())
	time.Sleep(*window) // for the last to arrive
	used, share := r.rateSince(before), time.Since(before.at).Seconds()/float64(n)
	r.table.put(name, "each second", float64(rate))
	r.table.put(name, "gateway µs", (used.gateways-r.idle.gateways)*share*1e6)
	r.table.put(name, "edge µs", (used.edges-r.idle.edges)*share*1e6)
	// Less than this is the noise of the gateway's own polling.
	if statements := (used.statements - r.idle.statements) * share; statements > 0.1 {
		r.table.put(name, "PostgreSQL µs", (used.database-r.idle.database)*share*1e6)
		r.table.put(name, "statements", statements)
		r.table.put(name, "KiB of WAL", (used.logBytes-r.idle.logBytes)*share/1024)
	}
}
