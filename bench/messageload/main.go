// Messageload times messages from many agents to the end of their handlers, and
// prints their rate and how many cores the machine kept busy. It uses only what the
// first release has too, so that the benchmarks can build it against both.
//
//	messageload [flags] GATEWAY-DIR...
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/gateway"
)

var (
	agentsDir = flag.String("dir", "", "where the agents keep their state")
	agents    = flag.Int("agents", 16, "how many agents share the gateways")
	senders   = flag.Int("senders", 64, "how many goroutines send, each through one of the agents")
	messages  = flag.Int64("messages", 10_240, "how many messages they send in all")
	size      = flag.Int("size", 256, "the bytes in a message")
)

func main() {
	flag.Parse()
	// A goroutine keeps its processor for a while when it waits for the disk. Agents in
	// processes of their own would not hold each other up in that way.
	runtime.GOMAXPROCS(runtime.NumCPU() + *agents)
	time.AfterFunc(2*time.Minute, func() { log.Fatal("the messages have not all been handled") })
	var handled, sent atomic.Int64
	done := make(chan struct{})
	handler := func(context.Context, holdfast.Message) error {
		if handled.Add(1) == *messages {
			close(done)
		}
		return nil
	}
	var fleet []*agent.Agent
	for _, dir := range flag.Args() {
		g, addr := startGateway(dir, handler)
		defer g.Close()
		for range *agents / flag.NArg() {
			a := startAgent(fmt.Sprint("a", len(fleet)), g, addr)
			defer a.Close()
			fleet = append(fleet, a)
		}
	}

	began, busy := time.Now(), busyTime()
	var sending sync.WaitGroup
	for i := range *senders {
		sending.Go(func() {
			body := make([]byte, *size)
			for sent.Add(1) <= *messages {
				_, err := fleet[i%len(fleet)].Send(context.Background(), holdfast.Message{Topic: "t", Body: body})
				check(err)
			}
		})
	}
	sending.Wait()
	<-done
	took := time.Since(began).Seconds()
	fmt.Println(float64(*messages)/took, (busyTime()-busy).Seconds()/took)
}

func startGateway(dir string, h holdfast.Handler) (g *gateway.Gateway, addr string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	g, err = gateway.Open(gateway.Config{Dir: dir})
	check(err)
	check(g.Handle("t", h))
	go g.Serve(ln) //nolint:errcheck // a failure shows as messages that never arrive
	return g, ln.Addr().String()
}

// startAgent returns once the agent has a link to the gateway at addr.
func startAgent(name string, g *gateway.Gateway, addr string) *agent.Agent {
	token, err := g.Token(context.Background(), gateway.Invitation{Agent: name})
	check(err)
	a, err := agent.Open(agent.Config{
		Dir: filepath.Join(*agentsDir, name), Token: token,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	})
	check(err)
	for !a.Status().Connected {
		time.Sleep(time.Millisecond)
	}
	return a
}

// busyTime is the CPU time of all processes, so it includes a database server's.
func busyTime() time.Duration {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile("/proc/stat")
	check(err)
	var user, nice, system, idle, iowait, irq, softirq int64
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &iowait, &irq, &softirq)
	check(err)
	return time.Duration(user+nice+system+irq+softirq) * tick
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
