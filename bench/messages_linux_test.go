package bench

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/admin/installation"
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

// messageRate runs the senders, and then waits until all is stored.
func messageRate(b *testing.B, senders int, send func(body []byte) error, stored func() bool) figures {
	messagesEach := max(messagesInAll/senders/10, 300)
	began := time.Now()
	var all errgroup.Group
	for range senders {
		all.Go(func() (err error) {
			body := make([]byte, messageSize)
			for i := 0; i < messagesEach && err == nil; i++ {
				err = send(body)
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

	return messageRate(b, senders, func(body []byte) error {
		_, err := a.Send(ctx, holdfast.Message{Topic: "t", Body: body})
		return err
	}, func() bool {
		status := a.Status()
		return status.Backlog == 0 && status.StoreError == ""
	})
}

func jetStreamMessageRate(b *testing.B, senders int) figures {
	ctx := b.Context()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, StoreDir: b.TempDir(), SyncAlways: true,
	})
	must(b, err)
	s.Start()
	defer s.WaitForShutdown()
	defer s.Shutdown()
	rig.Eventually(b, "the NATS server", func() bool { return s.ReadyForConnections(time.Second) })
	conn, err := nats.Connect(s.ClientURL())
	must(b, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(b, err)
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "t", Storage: jetstream.FileStorage})
	must(b, err)

	return messageRate(b, senders, func(body []byte) error {
		_, err := js.Publish(ctx, "t", body)
		return err
	}, func() bool { return true }) // Publish has waited for it
}

// BenchmarkClusterMessageRate times the messages of many agents from their
// senders to the end of their handlers, at one gateway on each database.
func BenchmarkClusterMessageRate(b *testing.B) {
	postgres := rig.StartPostgres(b, "fsync=on")
	compare(b,
		contender{"PostgreSQL", func() figures { return handlingRate(b, postgres.NewDatabase()) }},
		contender{"SQLite", func() figures { return handlingRate(b, "") }})
}

func handlingRate(b *testing.B, database string) figures {
	t := &turn{TB: b}
	defer t.end()
	ctx, dir := t.Context(), t.TempDir()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	inst, err := installation.Init(ctx, dir, installation.Settings{Name: ln.Addr().String(), Database: database})
	must(t, err)
	t.closeLater(inst)
	g, err := gateway.Open(gateway.Config{Dir: dir})
	must(t, err)
	t.closeLater(g)
	var sent, handled atomic.Int64
	must(t, g.Handle("t", func(context.Context, holdfast.Message) error {
		handled.Add(1)
		return nil
	}))
	go g.Serve(ln) //nolint:errcheck // a failure shows as messages that never arrive

	agents := make([]*agent.Agent, 16)
	for i := range agents {
		token, err := g.Token(ctx, gateway.Invitation{Agent: fmt.Sprint("a", i)})
		must(t, err)
		agents[i], err = agent.Open(agent.Config{Dir: t.TempDir(), Token: token})
		must(t, err)
		t.closeLater(agents[i])
		rig.Eventually(t, "an agent", func() bool { return agents[i].Status().Connected })
	}
	return messageRate(b, 64, func(body []byte) error {
		_, err := agents[int(sent.Add(1))%len(agents)].Send(ctx, holdfast.Message{Topic: "t", Body: body})
		return err
	}, func() bool { return handled.Load() == sent.Load() })
}
