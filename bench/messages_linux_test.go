package bench

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/test/rig"
)

const (
	messagesInAll = 20_000
	messageSize   = 256
)

// BenchmarkMessageRate times messages from their senders to the receiver's
// disk. Holdfast syncs each on both sides; JetStream has only the server's.
// Both run in this process, with loopback TCP between their two sides.
func BenchmarkMessageRate(b *testing.B) {
	for _, senders := range []int{1, 64} {
		b.Run(fmt.Sprint("senders=", senders), func(b *testing.B) {
			compare(b,
				contender{"Holdfast", func() figures { return holdfastMessageRate(b, senders) }},
				contender{"JetStream, sync always", func() figures { return jetStreamMessageRate(b, senders) }})
		})
	}
}

// shareOf returns how many messages each of some senders sends.
func shareOf(senders int) int { return max(messagesInAll/senders/10, 300) }

// messageRate runs the senders, and then waits until all is stored.
func messageRate(b *testing.B, senders, messagesEach int, send func(sender int, body []byte) error, stored func() bool) figures {
	began := time.Now()
	var all errgroup.Group
	for sender := range senders {
		all.Go(func() (err error) {
			body := make([]byte, messageSize)
			for i := 0; i < messagesEach && err == nil; i++ {
				err = send(sender, body)
			}
			return err
		})
	}
	must(b, all.Wait())
	rig.Eventually(b, "the last message", stored)
	return figures{"messages/s": float64(senders*messagesEach) / time.Since(began).Seconds()}
}

func holdfastMessageRate(b *testing.B, senders int) figures {
	ctx, dir := b.Context(), b.TempDir()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	must(b, gateway.Init(ctx, dir, ln.Addr().String()))
	g, err := gateway.Open(gateway.Config{Dir: dir})
	must(b, err)
	defer g.Close()
	go g.Serve(ln) //nolint:errcheck // a failure shows as messages that never arrive
	token, err := g.Token(ctx, gateway.Invitation{Agent: "a"})
	must(b, err)
	a, err := agent.Open(agent.Config{Dir: b.TempDir(), Token: token})
	must(b, err)
	defer a.Close()
	rig.Eventually(b, "the agent", func() bool { return a.Status().Connected })

	return messageRate(b, senders, shareOf(senders), func(_ int, body []byte) error {
		_, err := a.Send(ctx, holdfast.Message{Topic: "t", Body: body})
		return err
	}, func() bool {
		status := a.Status()
		return status.Backlog == 0 && status.StoreError == ""
	})
}

func jetStreamMessageRate(b *testing.B, senders int) figures {
	t := &turn{TB: b}
	defer t.end()
	js := connectJetStream(t, startJetStream(t))
	return messageRate(b, senders, shareOf(senders), func(_ int, body []byte) error {
		_, err := js.Publish(b.Context(), "t", body)
		return err
	}, func() bool { return true }) // Publish has waited for it
}

// startJetStream returns the URL of a server with the stream "t".
func startJetStream(t *turn) string {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(), SyncAlways: true,
	})
	must(t, err)
	s.Start()
	t.Cleanup(s.WaitForShutdown)
	t.Cleanup(s.Shutdown)
	rig.Eventually(t, "the NATS server", func() bool { return s.ReadyForConnections(time.Second) })
	_, err = connectJetStream(t, s.ClientURL()).CreateStream(t.Context(), jetstream.StreamConfig{Name: "t", Storage: jetstream.FileStorage})
	must(t, err)
	return s.ClientURL()
}

func connectJetStream(t *turn, url string) jetstream.JetStream {
	conn, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return js
}
