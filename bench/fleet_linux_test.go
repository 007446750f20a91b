package bench

import (
	"flag"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/test/rig"
)

var fleetShare = flag.Float64("fleet", 1, "the share of its agents with which each run of the fleet's benchmark is made")

const (
	// agentsPerEdge stays under a limit of 20,000 descriptors, with room for chance.
	agentsPerEdge   = 8500
	agentsPerTenant = 50
	// startRate is for each gateway, and just under its default rate of admission.
	startRate = 480
	// A carrier's pings have slowed down after settleTime. IdleWindow spans a round of the monitor.
	settleTime = 5 * time.Second
	idleWindow = 15 * time.Second
	// comeback is the promise for up to comebackAgents whose gateway or edge is killed.
	comeback       = 20 * time.Second
	comebackAgents = 5000
)

// BenchmarkFleet connects a large fleet to the real binaries on their default settings,
// lets it idle, kills a gateway if there is another, and kills an edge.
func BenchmarkFleet(b *testing.B) {
	b.Run("gateways=1", func(b *testing.B) { runFleet(b, 1, 18_000) })
	b.Run("gateways=4", func(b *testing.B) { runFleet(b, 4, 50_000) })
}

// A fleetRun is a cluster with simulated agents, and two real ones with a stream each.
type fleetRun struct {
	*cluster
	size   int
	crowds *crowds
	// Neither loses its gateway. The second loses its edge.
	bystander, mover *liveStream
	emptyRSS         []float64 // of each gateway
	table            sheet
}

func runFleet(b *testing.B, gateways, fullSize int) {
	t := &turn{TB: b}
	defer t.end()
	size := int(float64(fullSize) * *fleetShare)
	r := &fleetRun{cluster: newCluster(t, gateways > 1, (fullSize-1)/agentsPerEdge+2), size: size, crowds: new(crowds)}
	r.table.corner = fmt.Sprintf("%d agents, %d edges", size, len(r.edgeAddrs))
	credentials := enrolMany(t, r.dir, size, size/agentsPerTenant)
	// A dozen processes share the cores, and threads that look for work would use them up.
	b.Setenv("GOMAXPROCS", fmt.Sprint(max(1, runtime.NumCPU()/4)))
	r.start(gateways)
	// Edges choose a gateway by the client's address.
	r.bystander = keepAsking(t, r.realAgent("bystander", size, r.edgeAddrs[0]))
	r.mover = keepAsking(t, r.realAgent("mover", size, r.edgeAddrs[1], r.edgeAddrs[0]))
	r.emptyRSS = eachOf(t, r.gateways, rss)
	defer r.table.report(b)

	r.phaseAfter("Connecting", func() { r.crowds = startCrowds(t, r.edgeAddrs, credentials, gateways*startRate) }, r.awaitFleet)
	time.Sleep(settleTime)
	r.phase("Idle", func() { time.Sleep(idleWindow) })
	if gateways > 1 {
		r.recover("A gateway is killed", r.gateways[(r.gatewayOf("bystander")+1)%gateways].Kill)
		time.Sleep(settleTime)
	}
	links := r.crowds.counts().Links
	r.recover("An edge is killed", r.edges[1].Kill)
	if lost := r.crowds.counts().Links - links; lost > 0 {
		b.Errorf("%d links did not outlive their edge", lost)
	}
}

func (r *fleetRun) recover(name string, kill func()) {
	before, began := r.crowds.counts(), time.Now()
	r.phaseAfter(name, kill, func() {
		rig.Eventually(r.t, "agents to notice", func() bool { return r.crowds.counts().Dials > before.Dials })
		r.awaitFleet()
		now := r.crowds.counts()
		if took := time.Since(began); took > comeback && now.Links+now.Resumes-before.Links-before.Resumes <= comebackAgents {
			r.t.Errorf("%s: the fleet took %v to come back, and the promise is %v", name, took, comeback)
		}
	})
}

func (r *fleetRun) awaitFleet() {
	r.await("connected", 50*time.Millisecond, func() int { return r.crowds.counts().Online })
}

// await is patient, so that a slow machine gives a figure too.
func (r *fleetRun) await(what string, rest time.Duration, agents func() int) {
	began, told := time.Now(), time.Now()
	for n := agents(); n < r.size; n = agents() {
		if time.Since(began) > time.Minute+time.Duration(r.size)*15*time.Millisecond {
			r.t.Fatalf("only %d agents of %d are %s", n, r.size, what)
		}
		if time.Since(told) > 10*time.Second {
			told = time.Now()
			fmt.Printf("%d agents are %s: %+v\n", n, what, r.crowds.counts())
		}
		time.Sleep(rest)
	}
}

func (r *fleetRun) phase(name string, wait func()) { r.phaseAfter(name, func() {}, wait) }

// phaseAfter adds a column for the time from the start of event to the end of wait.
func (r *fleetRun) phaseAfter(name string, event, wait func()) {
	t := r.t
	for _, d := range slices.Concat(r.gateways, r.edges) {
		if d.Running() {
			resetPeak(t, d.Pid())
		}
	}
	r.bystander.take(t)
	r.mover.take(t)
	const offline = `SELECT count(*) FROM events WHERE type = 'agent.offline'`
	announced, counts, began := r.ask(offline), r.crowds.counts(), time.Now()
	event()
	before, ownCPU := r.usage(), sumOver(t, r.crowds.processes, cpuSeconds)
	wait()
	took, rate, now := time.Since(began).Seconds(), r.rateSince(before), r.crowds.counts()

	put := func(row string, value float64) { r.table.put(row, name, value) }
	put("Seconds", took)
	put("Links begun", float64(now.Links-counts.Links))
	put("Links resumed", float64(now.Resumes-counts.Resumes))
	put("Connections made", float64(now.Dials-counts.Dials))
	put("Gateways' cores", rate.gateways)
	put("Edges' cores", rate.edges)
	put("Simulated agents' cores", (sumOver(t, r.crowds.processes, cpuSeconds)-ownCPU)/took)
	if r.postgres != nil {
		put("PostgreSQL's cores", rate.database)
		put("Statements a second", rate.statements)
		put("KiB of WAL a second", rate.logBytes/1024)
	}
	peaks := eachOf(t, r.gateways, peakRSS)
	put("Peak MiB of the largest gateway", slices.Max(peaks)/(1<<20))
	put("Peak KiB of the gateways for each agent", (sumOver(t, r.gateways, peakRSS)-float64(len(peaks))*quantile(r.emptyRSS, 0.5))/1024/float64(r.size))
	put("Peak MiB of the largest edge", slices.Max(eachOf(t, r.edges, peakRSS))/(1<<20))
	times := r.bystander.take(t)
	put("A live stream elsewhere: median ms", quantile(times, 0.5))
	put("The same: worst ms", slices.Max(times))
	put("A live stream on the killed edge: worst ms", slices.Max(r.mover.take(t)))

	r.await("stored as online", time.Second, func() int { return int(r.ask(r.onlineQuery())) - 2 })
	put("Agents announced as offline", r.ask(offline)-announced)
	if r.postgres != nil {
		put("MiB in the database", r.ask(`SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables`)/(1<<20))
	}
	fmt.Printf("%s: %.1f s, and stored after %.1f s\n", name, took, time.Since(began).Seconds())
}

// onlineQuery counts the agents whose latest carrier is stored as attached to a gateway that runs.
func (r *fleetRun) onlineQuery() string {
	query := []string{`SELECT count(*) FROM presence WHERE online AND reason = ''`}
	for i, g := range r.gateways {
		if !g.Running() {
			query = append(query, fmt.Sprintf(`observer IN (SELECT id FROM gateways WHERE address <> '%s')`, r.peers[i]))
		}
	}
	return strings.Join(query, " AND ")
}

// A liveStream makes a request of 64 bytes every 20 ms.
type liveStream struct {
	mu     sync.Mutex
	millis []float64
	asked  time.Time // zero unless an answer is due
	err    error
}

func keepAsking(t *turn, a *agent.Agent) *liveStream {
	stream := openEcho(t, func() io.ReadWriter {
		conn, err := a.Dial(t.Context(), "bench")
		must(t, err)
		t.closeLater(conn)
		return conn
	})
	s := new(liveStream)
	go func() {
		var err error
		for buf := make([]byte, 64); err == nil; time.Sleep(20 * time.Millisecond) {
			s.mu.Lock()
			s.asked = time.Now()
			s.mu.Unlock()
			err = request(stream, buf)
			s.mu.Lock()
			s.millis, s.asked, s.err = append(s.millis, time.Since(s.asked).Seconds()*1000), time.Time{}, err
			s.mu.Unlock()
		}
	}()
	return s
}

// take returns the round trips since its last call, with the one that is under way. It
// fails the benchmark if the stream has broken.
func (s *liveStream) take(tb testing.TB) (millis []float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	must(tb, s.err)
	if millis, s.millis = s.millis, nil; !s.asked.IsZero() {
		millis = append(millis, time.Since(s.asked).Seconds()*1000)
	}
	return millis
}

// A sheet is a table of single figures, in the order in which they were put.
type sheet struct {
	corner        string
	rows, columns []string
	cells         map[[2]string]string
}

func (s *sheet) put(row, column string, value float64) {
	if s.cells == nil {
		s.cells = map[[2]string]string{}
	}
	if !slices.Contains(s.rows, row) {
		s.rows = append(s.rows, row)
	}
	if !slices.Contains(s.columns, column) {
		s.columns = append(s.columns, column)
	}
	s.cells[[2]string{row, column}] = number(value)
}

// report prints what there is, and publishes it unless the benchmark has failed.
func (s *sheet) report(b *testing.B) {
	var table strings.Builder
	fmt.Fprintf(&table, "| %s | %s |\n|---|%s\n", s.corner, strings.Join(s.columns, " | "), strings.Repeat("--:|", len(s.columns)))
	for _, row := range s.rows {
		fmt.Fprintf(&table, "| %s |", row)
		for _, column := range s.columns {
			fmt.Fprintf(&table, " %s |", s.cells[[2]string{row, column}])
		}
		table.WriteString("\n")
	}
	b.ReportMetric(0, "ns/op")
	fmt.Printf("\n%s\n%s\n", b.Name(), &table)
	if *write && !b.Failed() {
		publish(b, strings.TrimPrefix(b.Name(), "Benchmark"), table.String(), nil)
	}
}
