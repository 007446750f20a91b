package bench

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// These are the defaults of messageload.
const (
	loadAgents   = 16
	loadSenders  = 64
	loadMessages = 10_240
)

// BenchmarkMessagesHandled times the messages of many agents from their senders to
// the end of their handlers, at one gateway on SQLite.
func BenchmarkMessagesHandled(b *testing.B) {
	today, released := buildLoad(b), buildReleasedLoad(b)
	rate := func(l load) func() figures {
		return func() figures { return figures{"messages/s": l.run(b, "", 1)["messages/s"]} }
	}
	compare(b,
		contender{"Holdfast", rate(today)},
		contender{"the first release", rate(released)},
		contender{"JetStream, sync always", func() figures { return jetStreamHandlingRate(b) }})
}

// BenchmarkClusterMessageRate is like BenchmarkMessagesHandled, on PostgreSQL.
func BenchmarkClusterMessageRate(b *testing.B) {
	today, postgres := buildLoad(b), rig.StartPostgres(b, "fsync=on")
	away := func(delay time.Duration, gateways int) func() figures {
		return func() figures {
			t := &turn{TB: b}
			defer t.end()
			return today.run(t, delayed(t, postgres, delay), gateways)
		}
	}
	b.Run("databases", func(b *testing.B) {
		compare(b,
			contender{"PostgreSQL", func() figures { return today.run(b, postgres.NewDatabase(), 1) }},
			contender{"SQLite", func() figures { return today.run(b, "", 1) }},
			contender{"PostgreSQL, 1 ms away", away(time.Millisecond, 1)})
	})
	b.Run("gateways", func(b *testing.B) {
		compare(b, contender{"two gateways", away(2*time.Millisecond, 2)}, contender{"one gateway", away(2*time.Millisecond, 1)})
	})
}

// A load is the programs holdfast and messageload, of one version.
type load struct{ holdfast, messageload string }

func buildLoad(tb testing.TB) load { return buildLoadIn(tb, ".", rig.Binary(tb, "holdfast")) }

func buildReleasedLoad(tb testing.TB) load {
	holdfast := rig.BuildRelease(tb, rig.FirstRelease)
	return buildLoadIn(tb, filepath.Dir(holdfast), holdfast)
}

func buildLoadIn(tb testing.TB, module, holdfast string) load {
	source, err := filepath.Abs("bench/messageload/main.go")
	must(tb, err)
	l := load{holdfast, filepath.Join(tb.TempDir(), "messageload")}
	if out, err := exec.Command("go", "-C", module, "build", "-buildvcs=false", "-o", l.messageload, source).CombinedOutput(); err != nil {
		tb.Fatalf("build messageload: %v\n%s", err, out)
	}
	return l
}

// run uses SQLite if the database is empty.
func (l load) run(tb testing.TB, database string, gateways int) figures {
	dir := tb.TempDir()
	defer os.RemoveAll(dir) // each agent has a reserve file
	dirs := []string{filepath.Join(dir, "gateway")}
	args := []string{"init", "--dir", dirs[0], "--name", "127.0.0.1:7443"}
	if database != "" {
		args = append(args, "--db", database)
	}
	rig.Command(tb, l.holdfast, args...).Output()
	for len(dirs) < gateways {
		another := tb.TempDir()
		for _, name := range []string{"ca.key", "ca.crt", "database.url"} {
			data, err := os.ReadFile(filepath.Join(dirs[0], name))
			must(tb, errors.Join(err, os.WriteFile(filepath.Join(another, name), data, 0o600)))
		}
		dirs = append(dirs, another)
	}
	var rate, cores float64
	_, err := fmt.Sscan(rig.Command(tb, l.messageload, append([]string{"-dir", dir}, dirs...)...).Output(), &rate, &cores)
	must(tb, err)
	return figures{"messages/s": rate, "cores busy": cores}
}

// delayed returns the URL of a new database whose round trip is longer by delay.
func delayed(t *turn, postgres *rig.Postgres, delay time.Duration) string {
	dir := rig.SocketDir(t)
	ln, err := net.Listen("unix", filepath.Join(dir, filepath.Base(postgres.Socket())))
	must(t, err)
	t.closeLater(ln)
	go func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			go relayLate(client, postgres.Socket(), delay)
		}
	}()
	u, err := url.Parse(postgres.NewDatabase())
	must(t, err)
	u.RawQuery = url.Values{"host": {dir}}.Encode()
	return u.String()
}

// relayLate puts the whole delay in one direction, since a timer of half a
// millisecond is not accurate.
func relayLate(client net.Conn, socket string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(client, server) //nolint:errcheck // the client notices
	for request := make([]byte, 1<<20); err == nil; {
		var n int
		if n, err = client.Read(request); err == nil {
			time.Sleep(delay)
			_, err = server.Write(request[:n])
		}
	}
}

// jetStreamHandlingRate has a connection for each agent, and a durable consumer that
// acknowledges each message.
func jetStreamHandlingRate(b *testing.B) figures {
	t := &turn{TB: b}
	defer t.end()
	ctx, server := t.Context(), startJetStream(t)
	consumer, err := connectJetStream(t, server).CreateConsumer(ctx, "t", jetstream.ConsumerConfig{Durable: "c", AckPolicy: jetstream.AckExplicitPolicy})
	must(t, err)
	var sent, handled atomic.Int64
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		if m.Ack() == nil {
			handled.Add(1)
		}
	})
	must(t, err)
	defer consuming.Stop()
	agents := make([]jetstream.JetStream, loadAgents)
	for i := range agents {
		agents[i] = connectJetStream(t, server)
	}
	return messageRate(b, loadSenders, loadMessages/loadSenders, func(sender int, body []byte) error {
		sent.Add(1)
		_, err := agents[sender%loadAgents].Publish(ctx, "t", body)
		return err
	}, func() bool { return handled.Load() >= sent.Load() })
}
