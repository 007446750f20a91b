package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// BenchmarkMessagesCounted times what counts messages, with a backlog and with a tenth
// of it. Both sides have that many queued, that many waiting and that many dead.
func BenchmarkMessagesCounted(b *testing.B) {
	compare(b, contender{"50,000 of each", openBacklog(b, 50_000)}, contender{"5,000 of each", openBacklog(b, 5_000)})
}

func openBacklog(b *testing.B, each int) func() figures {
	ctx, dir, agentDir := b.Context(), b.TempDir(), b.TempDir()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	in, err := installation.Init(ctx, dir, installation.Settings{Name: ln.Addr().String()})
	must(b, err)
	defer in.Close()
	key, err := in.AdminToken(ctx)
	must(b, err)
	g, err := gateway.Open(gateway.Config{Dir: dir, Admin: "127.0.0.1:0"})
	must(b, err)
	b.Cleanup(func() { g.Close() })
	go g.Serve(ln) //nolint:errcheck // a failure shows as an agent that never connects
	token, err := g.Token(ctx, gateway.Invitation{Agent: "a"})
	must(b, err)
	a, err := agent.Open(agent.Config{Dir: agentDir, Token: token})
	must(b, err)
	rig.Eventually(b, "the agent", func() bool { return a.Status().Connected })
	must(b, a.Close())
	ln.Close() // so that the backlogs stay

	agentMail := store.NewAgentMail(agentDir, nil)
	fillBacklog(b, agentMail.Mail, "", each)
	must(b, agentMail.Close())
	fillBacklog(b, in.Store().Mail(ctx), "a", each)
	a, err = agent.Open(agent.Config{Dir: agentDir})
	must(b, err)
	b.Cleanup(func() { a.Close() })

	get := func(path string) func() {
		return func() {
			r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+g.AdminAddr().String()+path, nil)
			must(b, err)
			r.Header.Set("Authorization", "Bearer "+key)
			reply, err := http.DefaultClient.Do(r)
			must(b, err)
			defer reply.Body.Close()
			if _, err := io.Copy(io.Discard, reply.Body); err != nil || reply.StatusCode != http.StatusOK {
				b.Fatalf("%s: %s: %v", path, reply.Status, err)
			}
		}
	}
	status := func() {
		if s := a.Status(); s.Backlog != each || s.Inbox != each || s.DeadLetters != each {
			b.Fatalf("the agent's status is %+v", s)
		}
	}
	return func() figures {
		return figures{"/metrics µs": medianMicros(get("/metrics")), "card µs": medianMicros(get("/api/v1/agents/a")), "status µs": medianMicros(status)}
	}
}

func medianMicros(call func()) float64 {
	times := make([]float64, 51)
	for i := range times {
		began := time.Now()
		call()
		times[i] = time.Since(began).Seconds() * 1e6
	}
	return quantile(times, 0.5)
}

func fillBacklog(b *testing.B, mail *store.Mail, peer string, each int) {
	must(b, mail.Update(b.Context(), func(tx *store.MailTx) {
		l := store.Letter{Queue: store.Queue{Agent: peer, Topic: "t"}, Writer: "w"}
		for i := range 3 * each {
			if l.Seq, l.ID = int64(i+1), fmt.Sprintf("%026d", i); i < each {
				tx.Enqueue(l)
			} else {
				tx.Receive(l)
			}
		}
		for _, l := range tx.Incoming(l.Queue, 0, each, 1<<20) {
			tx.Keep(l, holdfast.Failed)
		}
	}))
}
