package e2e

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/test/rig"
)

const (
	reloadAdmin    = "127.0.0.1:7000"
	remoteEntrance = "127.0.0.1:9004"
	remoteProxy    = "127.0.0.1:1081"
	established    = "HTTP/1.1 200 Connection established\r\n\r\n"
)

func connectRequest(key string) string {
	return fmt.Sprintf("CONNECT down.acme:1 HTTP/1.1\r\nHost: down.acme:1\r\nProxy-Authorization: Bearer %s\r\n\r\n", key)
}

// An opener makes a stream, and returns the two programs' ends.
type opener func() (client, server *net.TCPConn)

// throughProxy asks an HTTP proxy for the agent's service.
func (b *reloadBed) throughProxy(proxy, key string) opener {
	return func() (client, server *net.TCPConn) {
		conn, err := b.DialContext(b.t.Context(), "tcp", proxy)
		if err != nil {
			b.t.Fatal(err)
		}
		return conn.(*net.TCPConn), b.connectOn(conn, key)
	}
}

func (b *reloadBed) connectOn(client net.Conn, key string) (server *net.TCPConn) {
	ln := b.Listen(agentBackend)
	defer ln.Close()
	_ = client.SetDeadline(time.Now().Add(5 * time.Minute))
	_, _ = io.WriteString(client, connectRequest(key))
	answer := make([]byte, len(established))
	if _, err := io.ReadFull(client, answer); string(answer) != established {
		b.t.Fatalf("the proxy answered %q: %v", answer, err)
	}
	accepted, err := ln.Accept()
	if err != nil {
		b.t.Fatal(err)
	}
	_ = accepted.SetDeadline(time.Now().Add(5 * time.Minute))
	b.t.Cleanup(func() { client.Close(); accepted.Close() })
	return accepted.(*net.TCPConn)
}

func (tn *tunnel) opener(entrance, backend string) opener {
	return func() (client, server *net.TCPConn) { return tn.pair(entrance, backend) }
}

// serveRemotely starts connect and access with --server and a key of their own, which it returns.
func (b *reloadBed) serveRemotely(server ...string) (key string) {
	key = b.Holdfast("api-keys", "create", "--dir", b.Dir, "remote", "--role", "backend").Output()
	server = append(server, "--api-key-file", rig.File(b.t, "key", key))
	b.Holdfast(append([]string{"connect", "acme", "down", "--listen", remoteEntrance}, server...)...).Start().WaitLog("listening")
	b.Holdfast(append([]string{"access", "--listen", remoteProxy}, server...)...).Start().WaitLog("listening")
	return key
}

// inEveryState leaves streams half-closed, stalled and about to be aborted, each both
// ways round, and one that is busy. The function that it returns checks what became of them.
func inEveryState(t *testing.T, name string, open opener) (check func()) {
	var afterwards []func()
	var filling errgroup.Group
	for _, swap := range []bool{false, true} {
		pair := func() (from, to *net.TCPConn) {
			if from, to = open(); swap {
				return to, from
			}
			return from, to
		}
		closer, other := pair()
		_ = closer.CloseWrite()
		if _, err := other.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("%s: a half-close gave %v", name, err)
		}
		afterwards = append(afterwards, func() { passBytes(t, other, closer, "still open") })

		// The first fills every buffer on the way. The second has gone, and left its last words in them.
		for _, size := range []int64{1 << 40, 200_000} {
			writer, stalled := pair()
			var sent int64
			filling.Go(func() error {
				_ = stalled.SetReadBuffer(32 << 10)
				_ = writer.SetWriteDeadline(time.Now().Add(time.Second))
				sent, _ = io.Copy(writer, seededBytes(7, size))
				return writer.Close()
			})
			afterwards = append(afterwards, func() {
				var arrived atomic.Int64
				_ = stalled.SetReadBuffer(1 << 20)
				if err := compareBytes(stalled, seededBytes(7, sent), &arrived); err != nil || arrived.Load() != sent {
					t.Errorf("%s, swapped %t: a stalled reader got %d of %d bytes: %v", name, swap, arrived.Load(), sent, err)
				}
			})
		}

		aborter, told := pair()
		afterwards = append(afterwards, func() {
			_ = aborter.SetLinger(0)
			aborter.Close()
			wantReset(t, name+": the other end of an aborted stream", told)
		})
	}
	if err := filling.Wait(); err != nil {
		t.Fatal(err)
	}
	client, server := open()
	advance, finish := keepSending(t, client, server)
	return func() {
		advance()
		finish()
		for _, check := range afterwards {
			check()
		}
	}
}

func TestStreamsInEveryStateSurviveAReload(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings+"admin = '"+reloadAdmin+"'", agentSettings)
	key := b.serveRemotely("--server", "http://"+reloadAdmin)
	var checks []func()
	for name, open := range map[string]opener{
		"connect":          b.opener(downEntrance, agentBackend),
		"--forward":        b.opener(upEntrance, gatewayBackend),
		"connect --server": b.opener(remoteEntrance, agentBackend),
		"access --server":  b.throughProxy(remoteProxy, "none"),
		"CONNECT":          b.throughProxy(reloadAdmin, key),
	} {
		checks = append(checks, inEveryState(t, name, open))
	}
	b.gateway.reload()
	b.agent.Signal(syscall.SIGHUP)
	b.agent.WaitLog("reloaded")
	b.reloadBoth()
	for _, check := range checks {
		check()
	}
}

// echoAt serves each connection until the test ends.
func echoAt(t testing.TB, site *rig.Site, addr string) {
	ln := site.Listen(addr)
	t.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

// A visit is what a client says at an address, and must be told before the end.
type visit struct{ addr, request, answer string }

func ping(addr string) visit { return visit{addr, "ping", "ping"} }

// visitDuring makes each visit over and over, and requires them all to succeed.
func visitDuring(t *testing.T, site *rig.Site, rounds int, reloads []func(), visits ...visit) {
	var clients errgroup.Group
	var stop atomic.Bool
	served := make([]atomic.Int64, len(visits))
	for i, v := range visits {
		clients.Go(func() error {
			defer stop.Store(true)
			for ; !stop.Load(); served[i].Add(1) {
				conn, err := site.DialContext(t.Context(), "tcp", v.addr)
				if err != nil {
					return err
				}
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				_, _ = io.WriteString(conn, v.request)
				_ = conn.(*net.TCPConn).CloseWrite()
				got, err := io.ReadAll(conn)
				if conn.Close(); err != nil || string(got) != v.answer {
					return fmt.Errorf("client %d at %s read %q: %w", served[i].Load(), v.addr, got, cmp.Or(err, io.EOF))
				}
			}
			return nil
		})
	}
	for range rounds {
		for _, reload := range reloads {
			reload()
			for i := range served {
				before := served[i].Load()
				rig.Eventually(t, "another client", func() bool { return served[i].Load() > before || stop.Load() })
			}
		}
	}
	stop.Store(true)
	if err := clients.Wait(); err != nil {
		t.Error(err)
	}
}

func TestNoClientIsTurnedAwayDuringReloads(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings+"admin = '"+reloadAdmin+"'", agentSettings)
	key := b.serveRemotely("--server", "http://"+reloadAdmin)
	echoAt(t, b.Site, agentBackend)
	echoAt(t, b.Site, gatewayBackend)
	visitDuring(t, b.Site, 6, []func(){func() { b.gateway.reload() }, func() { b.agent.reload() }, b.reloadBoth},
		ping(downEntrance), ping(upEntrance), ping(remoteEntrance), visit{reloadAdmin, connectRequest(key) + "ping", established + "ping"})
}

func TestAProxysStreamSurvivesReloadsOnEveryTransport(t *testing.T) {
	t.Parallel()
	const proxy = "127.0.0.1:1080"
	b := startReloadBed(t, gatewaySettings, agentSettings)
	b.Holdfast("access", "--dir", b.Dir, "--listen", proxy).Start().WaitLog("listening")
	client, server := b.throughProxy(proxy, "none")()
	for _, transport := range []string{"websocket", "poll", "tls"} {
		b.agent.configure(agentSettings + "transport = '" + transport + "'")
		b.agent.reload()
		passBytes(t, client, server, transport)
		if status := b.Holdfast("status", "--dir", b.agent.dir, "--json").Output(); !strings.Contains(status, `"transport": "`+transport) {
			t.Errorf("want the transport %s, but the status is %s", transport, status)
		}
		b.gateway.reload()
		passBytes(t, server, client, transport)
	}
}

func TestInsideTheAdminPortsTLSOnlyAPlainCONNECTIsReset(t *testing.T) {
	t.Parallel()
	certs := t.TempDir()
	ca := writeLoopbackCertificate(t, certs)
	b := startReloadBed(t, gatewaySettings+fmt.Sprintf("admin = '%s'\nadmin-cert = '%s/cert.pem'\nadmin-key = '%[2]s/key.pem'", reloadAdmin, certs), agentSettings)
	key := b.serveRemotely("--server", "https://"+reloadAdmin, "--server-ca", ca)
	conn, err := b.DialContext(t.Context(), "tcp", reloadAdmin)
	if err != nil {
		t.Fatal(err)
	}
	proxied := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	behindProxy := b.connectOn(proxied, key)
	check := inEveryState(t, "connect --server", b.opener(remoteEntrance, agentBackend))
	b.gateway.reload()
	wantReset(t, "the client of a CONNECT", proxied)
	wantReset(t, "its server", behindProxy)
	check()
}

func TestAKeysStreamsEndWithItOrWithTheAdminPortAfterAReload(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*reloadBed){
		"revoked": func(b *reloadBed) { b.Holdfast("api-keys", "revoke", "--dir", b.Dir, "remote").Output() },
		"dropped": func(b *reloadBed) { b.gateway.configure(gatewaySettings); b.gateway.reload() },
		"killed":  func(b *reloadBed) { b.gateway.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startReloadBed(t, gatewaySettings+"admin = '"+reloadAdmin+"'", agentSettings)
			key := b.serveRemotely("--server", "http://"+reloadAdmin)
			client, server := b.pair(remoteEntrance, agentBackend)
			proxied, behindProxy := b.throughProxy(reloadAdmin, key)()
			if kept := b.gateway.reload(); kept != 2 {
				t.Errorf("%d streams were kept, want 2", kept)
			}
			passBytes(t, client, server, "kept")
			end(b)
			for who, conn := range map[string]net.Conn{"a client": client, "its server": server, "a CONNECT": proxied, "the server of that": behindProxy} {
				wantReset(t, who, conn)
			}
		})
	}
}

// outwaitADial lets more time pass than a Dial gives an agent that is simply offline.
func outwaitADial() { time.Sleep(4 * time.Second) }

func TestStreamsThatAreBeingOpenedWaitThroughReloadsForTheirAgent(t *testing.T) {
	t.Parallel()
	b := startReloadBed(t, gatewaySettings+"admin = '"+reloadAdmin+"'", agentSettings)
	key := b.serveRemotely("--server", "http://"+reloadAdmin)
	echoAt(t, b.Site, agentBackend)
	b.agent.Pause()
	b.gateway.reload()
	answers := map[net.Conn]string{}
	for _, v := range []visit{ping(downEntrance), ping(remoteEntrance), {reloadAdmin, connectRequest(key) + "ping", established + "ping"}} {
		conn, err := b.DialContext(t.Context(), "tcp", v.addr)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		_, _ = io.WriteString(conn, v.request)
		answers[conn] = v.answer
	}
	outwaitADial()
	b.gateway.reload()
	b.agent.Signal(syscall.SIGCONT)
	for conn, answer := range answers {
		passBytes(t, io.Discard, conn, answer)
	}
}

func (c *cluster) reload(gateways ...*clusterGateway) {
	c.t.Helper()
	var commands []*rig.Daemon
	for _, g := range gateways {
		commands = append(commands, c.Holdfast("reload", "--dir", g.dir).Start())
	}
	for _, command := range commands {
		if r := command.Wait(); r.Status != 0 {
			c.t.Fatalf("reload ended with %+v", r)
		}
	}
}

func TestStreamsThatCrossGatewaysSurviveTheReloadsOfEither(t *testing.T) {
	t.Parallel()
	c := startCluster(t, false)
	c.agent.Stop()
	c.agent = c.StartAgent("acme", "--expose", "echo="+clusterEcho, "--expose", "down="+agentBackend, "--forward", upEntrance+"=echo")
	owner := c.owner()
	other, echo := c.except(owner)[0], rig.FreeAddr(t)
	c.Holdfast("connect", "--dir", other.dir, "acme", "down", "--listen", downEntrance).Start().WaitLog("listening")
	c.Holdfast("connect", "--dir", other.dir, "acme", "echo", "--listen", echo).Start().WaitLog("listening")
	check := inEveryState(t, "across", (&tunnel{Site: c.Site, t: t}).opener(downEntrance, agentBackend))
	direct := []net.Conn{c.dialPort(upEntrance), c.connectAt(owner)}

	visitDuring(t, c.Site, 2, []func(){func() { c.reload(owner) }, func() { c.reload(other) }, func() { c.reload(c.gateways...) }}, ping(echo))
	c.agent.KillEdge()
	check()
	for _, conn := range direct {
		passBytes(t, conn, conn, "after")
	}

	c.agent.Pause()
	c.reload(owner)
	waiting := c.dialPort(echo)
	outwaitADial()
	c.agent.Signal(syscall.SIGCONT)
	passBytes(t, waiting, waiting, "waited")
	if events := c.Holdfast("events", "--dir", owner.dir).Output(); strings.Count(events, "agent.offline") > 1 {
		t.Errorf("the agent was stopped only once, but the events are\n%s", events)
	}

	owner.Kill()
	wantReset(t, "a client whose stream crossed a gateway that has crashed", waiting)
}
