package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/probe"
)

// crowdAt opens connections that last until the test ends, and sends text on each.
func (tn *tunnel) crowdAt(addr string, size int, text string) (clients []*net.TCPConn) {
	tn.t.Helper()
	for range size {
		conn, err := tn.DialContext(tn.t.Context(), "tcp", addr)
		if err != nil {
			continue // it was refused with a reset
		}
		tn.t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(3 * time.Minute))
		fmt.Fprint(conn, text)
		clients = append(clients, conn.(*net.TCPConn))
	}
	return clients
}

// serveEach runs handle for each connection to addr, and counts them.
func (tn *tunnel) serveEach(addr string, handle func(net.Conn)) *atomic.Int64 {
	ln, accepted := tn.Listen(addr), new(atomic.Int64)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			accepted.Add(1)
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return accepted
}

func echoBack(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func (tn *tunnel) awaitStreams(want int) {
	tn.t.Helper()
	rig.Eventually(tn.t, fmt.Sprint(want, " streams to be open"), func() bool {
		time.Sleep(100 * time.Millisecond)
		return int(metricOf(tn.t, tn.Site, "holdfast_gateway_streams")) == want
	})
}

func TestClientsThatHaveClosedGiveBackTheStreamsOfAHungService(t *testing.T) {
	t.Parallel()
	tn := startTunnel(t, false, "--admin", adminAddr)
	tn.Sysctl("ipv4/tcp_fin_timeout", "1") // after which a closed client's kernel answers with a reset
	var patient [][2]*net.TCPConn
	var accepted []*atomic.Int64
	for _, way := range bothDirections {
		client, server := tn.pair(way[0], way[1])
		_ = client.CloseWrite()
		patient = append(patient, [2]*net.TCPConn{client, server})
		accepted = append(accepted, tn.serveEach(way[1], func(net.Conn) { <-t.Context().Done() }))
	}

	const each = 1023 // with the patient client, the cap of an agent
	for _, way := range bothDirections {
		for _, client := range tn.crowdAt(way[0], each, "request") {
			client.Close()
		}
	}
	output, stdout := openInput(t)
	connect := tn.Holdfast("connect", "--dir", tn.Dir, "acme", "down").Input("request")
	connect.Stdout = stdout
	stdio := connect.Start()
	rig.Eventually(t, "every request to arrive", func() bool { return accepted[0].Load()+accepted[1].Load() == 2*each+1 })
	output.Close()

	tn.awaitStreams(len(patient))
	stdio.Wait()
	for _, ends := range patient {
		passBytes(t, ends[1], ends[0], "a late reply")
	}
}

func TestAClientThatIsResetWhileItsUploadWaitsGivesBackItsStream(t *testing.T) {
	t.Parallel()
	tn := startTunnel(t, false, "--admin", adminAddr)
	for _, halfClosed := range []bool{false, true} {
		client, server := tn.pair(upEntrance, gatewayBackend)
		if halfClosed {
			_ = server.CloseWrite()
		}
		for err := error(nil); err == nil; {
			_ = client.SetWriteDeadline(time.Now().Add(time.Second))
			_, err = client.Write(make([]byte, 64<<10))
		}
		_ = client.SetLinger(0)
		client.Close()
	}
	tn.awaitStreams(0)
}

const fewDescriptors, tooManyClients = 128, 150

func limitDescriptors(t *testing.T, d *rig.Daemon) {
	rig.Command(t, "prlimit", "--pid", fmt.Sprint(d.Pid()), fmt.Sprint("--nofile=", fewDescriptors)).Output()
}

func descriptorsOf(d *rig.Daemon) int {
	fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.Pid()))
	return len(fds)
}

// wantWorking has the agent reconnect, another enrol, and a message stored.
func (tn *tunnel) wantWorking(limited *rig.Daemon) {
	tn.t.Helper()
	tn.agent.KillEdge()
	tn.StartAgent("late")
	tn.Holdfast("send", "--dir", tn.agent.Dir, "topic").Input("body").Output()
	rig.Eventually(tn.t, "the message to arrive", func() bool { status := tn.agent.Status(); return status.Connected && status.Backlog == 0 })
	if out := tn.Holdfast("agents", "list", "--dir", tn.Dir).Output(); !strings.Contains(out, "late") {
		tn.t.Errorf("agents list printed:\n%s", out)
	}
	if status, text := httpGet(tn.t, tn.Site, "http://"+adminAddr+"/readyz", ""); status != http.StatusOK {
		tn.t.Errorf("/readyz: %d %s", status, text)
	}
	if open := descriptorsOf(limited); open > fewDescriptors-8 || strings.Contains(limited.Log(), "too many open files") {
		tn.t.Errorf("the daemon has run out of descriptors, and has %d open", open)
	}
}

func TestClientsBeyondTheDescriptorLimitWaitTheirTurn(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"forward", "connect"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tn := startTunnel(t, false, "--admin", adminAddr)
			limited, entrance, backend := tn.agent.Daemon, upEntrance, gatewayBackend
			if name == "connect" {
				entrance, backend = "127.0.0.1:9003", agentBackend
				limited = tn.Holdfast("connect", "--dir", tn.Dir, "acme", "down", "--listen", entrance).Start()
				limited.WaitLog("listening")
			}
			limitDescriptors(t, limited)
			tn.serveEach(backend, echoBack)
			clients := tn.crowdAt(entrance, tooManyClients, "")
			limited.WaitLog("descriptors|too many open files")
			tn.wantWorking(limited)
			for _, client := range clients {
				passBytes(t, client, client, "its turn")
				client.Close()
			}
		})
	}
}

func TestAClientWaitsItsTurnThoughAnotherPortHasUsedUpTheDescriptors(t *testing.T) {
	t.Parallel()
	tn := startTunnel(t, false)
	limitDescriptors(t, tn.agent.Daemon)
	tn.serveEach(agentBackend, echoBack)
	tn.serveEach(gatewayBackend, echoBack)
	crowd := tn.crowdAt(downEntrance, tooManyClients, "?")
	for _, client := range crowd {
		_, _ = client.Read(make([]byte, 1)) // until it is served or refused
	}
	// The first may find a descriptor that a probe has given back.
	late := tn.crowdAt(upEntrance, 3, "")
	if len(late) < 3 {
		t.Fatal("a client was reset")
	}
	tn.agent.WaitLog("descriptors")
	for _, client := range crowd {
		client.Close()
	}
	for _, client := range late {
		passBytes(t, client, client, "its turn")
	}
}

func TestStreamsBeyondTheDescriptorLimitAreRefused(t *testing.T) {
	t.Parallel()
	for name, way := range bothDirections {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tn := startTunnel(t, false, "--admin", adminAddr)
			limited := map[string]*rig.Daemon{"down": tn.agent.Daemon, "up": tn.gateway}[name]
			limitDescriptors(t, limited)
			tn.serveEach(way[1], echoBack)
			var served []net.Conn
			for _, client := range tn.crowdAt(way[0], tooManyClients, "?") {
				if _, err := client.Read(make([]byte, 1)); err == nil {
					served = append(served, client)
				}
			}
			if len(served) < fewDescriptors/3 {
				t.Errorf("only %d clients were served", len(served))
			}
			tn.wantWorking(limited)
			for _, client := range served {
				passBytes(t, client, client, "still open")
			}
			if name == "down" {
				rig.Eventually(t, "connect to be told busy", func() bool {
					tn.crowdAt(way[0], 1, "") // in case a descriptor has been freed
					return strings.Contains(tn.Holdfast("connect", "--dir", tn.Dir, "acme", "down").Run().Stderr, "busy")
				})
			}
		})
	}
}

func TestClientsOfTheFrontDoorLeaveTheGatewayItsDescriptors(t *testing.T) {
	t.Parallel()
	tn := startTunnel(t, false, "--admin", adminAddr)
	limitDescriptors(t, tn.gateway)
	public, key, _ := ed25519.GenerateKey(nil)
	cert, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, key)
	if err != nil {
		t.Fatal(err)
	}
	handshake := func(alpn string) (net.Conn, error) {
		conn := tls.Client(tn.crowdAt(rig.SiteOrigin, 1, "")[0], &tls.Config{
			InsecureSkipVerify: true, NextProtos: []string{alpn},
			Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}},
		})
		return conn, conn.Handshake()
	}

	var slow []net.Conn // they finish TLS, and have yet to ask for anything
	for range tooManyClients {
		if conn, err := handshake(wire.EnrolALPN); err == nil {
			slow = append(slow, conn)
		}
		if open := descriptorsOf(tn.gateway); open > fewDescriptors-8 {
			t.Fatalf("the gateway has %d descriptors open", open)
		}
	}
	if _, err := handshake(probe.ALPN); err != nil {
		t.Errorf("a health check failed: %v", err)
	}
	tn.Holdfast("agents", "list", "--dir", tn.Dir).Output()
	for _, conn := range slow {
		conn.Close()
	}

	tn.crowdAt(rig.SiteOrigin, tooManyClients, "") // these never start TLS
	tn.wantWorking(tn.gateway)
}

func TestMessagesPassWhileUsersHaveEveryStream(t *testing.T) {
	t.Parallel()
	const every = 4096
	tn := startTunnel(t, false, "--admin", adminAddr, "--agent-streams", fmt.Sprint(every))
	for _, way := range bothDirections {
		accepted := tn.serveEach(way[1], func(net.Conn) { <-t.Context().Done() })
		for opened := 0; opened < every; opened += 512 { // a listener's backlog is limited
			tn.crowdAt(way[0], 512, "")
			rig.Eventually(t, "the streams to open", func() bool { return int(accepted.Load()) == opened+512 })
		}
	}
	tn.Holdfast("send", "--dir", tn.agent.Dir, "up").Input("from the agent").Output()
	tn.Holdfast("send", "--dir", tn.Dir, "--to", "acme", "down").Input("from the gateway").Output()
	for topic, dir := range map[string]string{"up": tn.Dir, "down": tn.agent.Dir} {
		rig.Eventually(t, "a message going "+topic, func() bool {
			return strings.Contains(tn.Holdfast("recv", "--dir", dir, topic).Output(), "from the")
		})
	}
}
