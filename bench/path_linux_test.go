package bench

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/test/rig"
)

const pathDelay = 25 * time.Millisecond

// Holdfast should get 1.5 times OpenSSH's throughput and 0.9 of stunnel's, and its
// first byte should come no later than either's.
func BenchmarkPathOnLoopback(b *testing.B) {
	enter := func(tn tunnel) contender {
		return contender{tn.name, func() figures {
			t := &turn{TB: b}
			defer t.end()
			p := openPath(t, hosts{}, tn)
			return figures{
				"first byte µs": p.firstByte(200).Seconds() * 1e6,
				"MiB/s up":      p.rate(up, 200*time.Millisecond, *window),
				"MiB/s down":    p.rate(down, 200*time.Millisecond, *window),
			}
		}}
	}
	compare(b, enter(holdfastTunnel), enter(holdfastBehindHAProxy), enter(openSSH), enter(openSSHChaCha), enter(stunnel))
}

// The aims are those of loopback.
func BenchmarkPathAt50ms(b *testing.B) {
	enter := func(tn tunnel) contender {
		return contender{tn.name, func() figures {
			t := &turn{TB: b}
			defer t.end()
			p := openPath(t, distantHosts(t, rig.Distance{Delay: pathDelay}, "cubic"), tn)
			return figures{
				"first byte ms": p.firstByte(5).Seconds() * 1e3,
				"MiB/s up":      p.rate(up, 1500*time.Millisecond, 2**window),
				"MiB/s down":    p.rate(down, 1500*time.Millisecond, 2**window),
			}
		}}
	}
	compare(b, enter(holdfastTunnel), enter(openSSH), enter(stunnel))
}

// Holdfast chooses BBR by itself, unless the route is locked. Its peers get it from the route.
func BenchmarkPathWithLoss(b *testing.B) {
	enter := func(tn tunnel, note, congestion string) contender {
		// What one transfer leaves in the buffers would hold up the next for seconds.
		rate := func(d direction) float64 {
			t := &turn{TB: b}
			defer t.end()
			h := distantHosts(t, rig.Distance{Delay: pathDelay, Loss: 0.01}, congestion)
			return openPath(t, h, tn).rate(d, 1500*time.Millisecond, 3**window)
		}
		return contender{tn.name + note, func() figures { return figures{"MiB/s up": rate(up), "MiB/s down": rate(down)} }}
	}
	compare(b, enter(holdfastTunnel, "", "cubic"), enter(holdfastTunnel, ", held to CUBIC", "lock cubic"),
		enter(openSSH, ", given BBR", "bbr"), enter(stunnel, ", given BBR", "bbr"))
}

// hosts are the two ends of a path. The edge shares the gateway's. Nil is this machine.
type hosts struct{ agent, gateway *rig.Host }

// distantHosts have a congestion control, as ip-route(8) spells it, between them.
func distantHosts(t *turn, d rig.Distance, congestion string) hosts {
	gateway := rig.NewLAN(t).Host()
	agent := gateway.Remote(d)
	for from, to := range map[*rig.Host]*rig.Host{agent: gateway, gateway: agent} {
		from.IP(fmt.Sprintf(`route replace %v dev %s congctl %s
			route replace local 127.0.0.1 dev lo table local congctl cubic`, to.V4, rig.RemoteDevice, congestion))
	}
	return hosts{agent, gateway}
}

// edgeAddr returns a free address that the agent's host can reach.
func (h hosts) edgeAddr(t *turn) string {
	if h.gateway == nil {
		return rig.FreeAddr(t)
	}
	return h.gateway.Addr(443)
}

// A direction is up from the agent's host to the gateway's, or down.
type direction bool

const up, down direction = true, false

// A path is a running tunnel, from a client's entrance to a server.
type path struct {
	t        *turn
	outward  direction // from the client to the server
	client   *rig.Host
	entrance string
	server   net.Listener
}

func openPath(t *turn, h hosts, tn tunnel) *path {
	p := &path{t: t, outward: tn.outward, client: h.agent, entrance: rig.FreeAddr(t)}
	serverHost := h.gateway
	if tn.outward == down {
		p.client, serverHost = h.gateway, h.agent
	}
	if serverHost != nil {
		p.server = serverHost.Listen("127.0.0.1:0")
	} else {
		var err error
		p.server, err = sock.Listen(t.Context(), "127.0.0.1:0")
		must(t, err)
		t.closeLater(p.server)
	}
	tn.start(t, h, p.entrance, p.server.Addr().String())
	return p
}

// connect returns both ends of a new connection, which has carried a byte each way.
func (p *path) connect() (client, server net.Conn) {
	client, err := p.client.DialContext(p.t.Context(), "tcp", p.entrance)
	must(p.t, err)
	one := make([]byte, 1)
	_, err = client.Write(one)
	must(p.t, err)
	server, err = p.server.Accept()
	must(p.t, err)
	_, asked := io.ReadFull(server, one)
	_, answered := server.Write(one)
	_, heard := io.ReadFull(client, one)
	must(p.t, cmp.Or(asked, answered, heard))
	return client, server
}

// firstByte is the median time from a dial to the first byte of the server's answer.
func (p *path) firstByte(connections int) time.Duration {
	times := make([]float64, connections)
	for i := range times {
		start := time.Now()
		client, server := p.connect()
		times[i] = float64(time.Since(start))
		client.Close()
		_, _ = io.Copy(io.Discard, server) // or the next would be timed with this one's end
		server.Close()
		time.Sleep(time.Millisecond)
	}
	return time.Duration(quantile(times, 0.5))
}

// rate is that of one transfer, in MiB/s.
func (p *path) rate(d direction, warmUp, span time.Duration) float64 {
	from, to := p.connect()
	defer sock.Abort(from)
	defer sock.Abort(to)
	if d != p.outward {
		from, to = to, from
	}
	var sunk atomic.Int64
	go serveStream(to, &sunk)
	return throughput(warmUp, span)(p.t, func() io.ReadWriter { return from }, &sunk)["MiB/s"]
}

func TestBothEndsOfALongCarrierChooseBBR(t *testing.T) {
	turn := &turn{TB: t}
	defer turn.end()
	h := distantHosts(turn, rig.Distance{Delay: 5 * time.Millisecond}, "cubic")
	openPath(turn, h, holdfastTunnel)
	for from, to := range map[*rig.Host]*rig.Host{h.agent: h.gateway, h.gateway: h.agent} {
		sockets := rig.Command(t, "ss", "--tcp", "--info", "dst", to.V4.String()).On(from).Output()
		if !strings.Contains(sockets, " bbr ") {
			t.Errorf("%v has no connection with BBR:\n%s", from.V4, sockets)
		}
	}
}
