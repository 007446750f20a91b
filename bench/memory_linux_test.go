package bench

import (
	"bufio"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

var fleetSize = flag.Int("agents", 5000, "how many agents connect in the memory benchmark")

// An idler is a stack whose clients are cheap enough to run by the thousand.
type idler struct {
	stack
	join func(t *turn, addr string, cfg *tls.Config) opener
}

var idlers = []idler{
	{holdfastStack, joinGateway},
	{tlsStack, func(t *turn, addr string, cfg *tls.Config) opener {
		conn := dialTLS(t, addr, cfg)
		return func() io.ReadWriter { return conn }
	}},
	{grpcDefault, func(t *turn, addr string, cfg *tls.Config) opener {
		open := grpcClient(t, addr, cfg, grpc.WithIdleTimeout(0))
		stream := open() // without one, a gRPC server has no way to call its client
		return func() io.ReadWriter { return stream }
	}},
	{yamuxStack(256 << 10), func(t *turn, addr string, cfg *tls.Config) opener {
		return yamuxClient(t, dialTLS(t, addr, cfg), 256<<10)
	}},
}

func linkTLS(cfg *tls.Config) *tls.Config {
	cfg = cfg.Clone()
	cfg.NextProtos = []string{wire.LinkALPN}
	return cfg
}

// joinGateway is an agent with its real link, and without its state directory.
func joinGateway(t *turn, addr string, cfg *tls.Config) opener {
	conn := dialTLS(t, addr, linkTLS(cfg))
	_, err := greeting.Hello(t.Context(), conn, &wire.Hello{Dialled: addr})
	if refusal, ok := errors.AsType[*holdfast.Error](err); ok && refusal.Reason == holdfast.Busy {
		conn.Close()
		time.Sleep(refusal.RetryAfter)
		return joinGateway(t, addr, cfg)
	}
	must(t, err)
	l := link.New(link.Config{Side: link.AgentSide, Grace: time.Minute})
	t.Cleanup(func() { l.Close(io.EOF) })
	carrier, err := l.Attach(link.Path{Conn: conn})
	must(t, err)
	go carrier.Run() //nolint:errcheck // a failure shows in its streams
	return func() io.ReadWriter {
		s, err := l.Open(t.Context(), "bench")
		must(t, err)
		return s
	}
}

// BenchmarkGatewayMemory measures a server process as its clients have left it,
// and again after each has sent 1 MiB and the garbage is collected.
func BenchmarkGatewayMemory(b *testing.B) {
	if role := strings.Split(os.Getenv(serverVariable), "\n"); len(role) == 3 {
		serveIdlers(b, role[0], role[1], role[2])
		return
	}
	dir, fleet := enrolFleet(b)
	var all []contender
	for _, s := range idlers {
		all = append(all, contender{s.name, func() figures { return fleetMemory(b, s, dir, fleet) }})
	}
	compare(b, all[0], all[1:]...)
}

// BenchmarkGatewayMemoryOnPostgreSQL is the same for a gateway of a cluster.
func BenchmarkGatewayMemoryOnPostgreSQL(b *testing.B) {
	dir, fleet := enrolFleet(b)
	postgres, ours, bare := rig.StartPostgres(b), idlers[0], idlers[1]
	compare(b, contender{ours.name, func() figures {
		moved := copyOf(b, dir)
		rig.Holdfast(b, "db", "move", "--dir", moved, "--db", postgres.NewDatabase()).Output()
		return fleetMemory(b, ours, moved, fleet)
	}}, contender{bare.name, func() figures { return fleetMemory(b, bare, dir, fleet) }})
}

func fleetMemory(b *testing.B, s idler, dir string, fleet []*tls.Config) figures {
	t := &turn{TB: b}
	defer t.end()
	self, err := os.Executable()
	must(t, err)
	stdin, prompt, err := os.Pipe()
	must(t, err)
	t.closeLater(stdin)
	t.closeLater(prompt)
	addr := rig.FreeAddr(t)
	cmd := rig.Command(t, self, "-test.run=^$", "-test.bench=^BenchmarkGatewayMemory$", "-test.benchtime=1x")
	cmd.Stdin, cmd.Env = stdin, []string{serverVariable + "=" + strings.Join([]string{s.name, dir, addr}, "\n")}
	server := cmd.Start()
	server.WaitLog("serving")
	defer server.Kill()
	empty := rss(t, server.Pid())
	each := func() float64 { return (rss(t, server.Pid()) - empty) / 1024 / float64(len(fleet)) }
	collected := func(n int) float64 {
		fmt.Fprintln(prompt)
		rig.Eventually(t, "a collection", func() bool { return strings.Count(server.Stdout(), "collected") == n })
		return each()
	}

	openers := make([]opener, len(fleet))
	for i, cfg := range fleet {
		openers[i] = s.join(t, addr, cfg)
	}
	time.Sleep(time.Second)
	result := figures{"KiB idle": each(), "KiB idle, collected": collected(1)}

	payload := make([]byte, 1<<20)
	for _, open := range openers {
		stream := open()
		for part := range slices.Chunk(payload, chunk) {
			_, err := stream.Write(part)
			must(t, err)
		}
		_, err = io.ReadFull(stream, make([]byte, 1))
		must(t, err)
		if _, bare := stream.(*tls.Conn); !bare {
			if c, ok := stream.(io.Closer); ok {
				c.Close()
			}
		}
	}
	time.Sleep(time.Second)
	result["KiB after 1 MiB, collected"] = collected(2)
	return result
}

// serverVariable makes the test binary a server, of a stack, a directory and an
// address that are given on a line each.
const serverVariable = "BENCH_SERVER"

// serveIdlers collects the garbage for each line on standard input.
func serveIdlers(tb testing.TB, name, dir, addr string) {
	t := &turn{TB: tb}
	defer t.end()
	ln, err := net.Listen("tcp", addr)
	must(t, err)
	i := slices.IndexFunc(idlers, func(s idler) bool { return s.name == name })
	idlers[i].serve(t, dir, ln, func(stream io.ReadWriter) {
		// An idle connection waits with no buffer of its own.
		for one := make([]byte, 1); ; {
			if _, err := stream.Read(one); err != nil {
				return
			}
			if _, err := io.CopyN(io.Discard, stream, 1<<20-1); err != nil {
				return
			}
			_, _ = stream.Write(one)
		}
	})
	fmt.Fprintln(os.Stderr, "serving")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		runtime.GC() // pools take two
		debug.FreeOSMemory()
		fmt.Println("collected")
	}
}
