package systems

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A port runs the agent's binary for another platform, on the host of a site whose
// gateway and edges are native.
type port struct {
	*rig.Site
	// agent describes a run of holdfast-agent.
	agent func(t *testing.T, args ...string) *rig.Cmd
	// path returns the name by which that binary knows a file.
	path func(string) string
	// program is a command for --handle that prints its topic and the first line of its input.
	// The first attempt at the line "stall" takes a minute.
	program []string
	// losesResets is set if even a plain Go program may read EOF there after its peer has aborted.
	losesResets bool
}

func startSite(t *testing.T) *rig.Site {
	site := rig.NewSite(t, 2)
	site.StartGateway("--probe-interval", "2s")
	site.StartEdges()
	return site
}

func TestArm64(t *testing.T) {
	dir := t.TempDir()
	rig.Command(t, "tar", "-xzf", released(t, "linux/arm64", "holdfast-agent_*.tar.gz"), "--strip-components=1", "-C", dir).Output()
	p := &port{Site: startSite(t), path: func(path string) string { return path }}
	p.program = []string{"sh", "-c", `read -r line
		[ $line$HOLDFAST_MESSAGE_ATTEMPT != stall1 ] || exec sleep 60
		echo $HOLDFAST_MESSAGE_TOPIC $line`}
	p.agent = func(t *testing.T, args ...string) *rig.Cmd {
		return rig.Command(t, "qemu-aarch64-static", append([]string{dir + "/holdfast-agent"}, args...)...).On(p.Host)
	}
	p.run(t, "linux/arm64")

	t.Run("commands reach the agent", func(t *testing.T) {
		a := p.enrol(t)
		if got := a.command("status", "--json").Output(); !regexp.MustCompile(`"connected": ?true`).MatchString(got) {
			t.Errorf("status printed %s", got)
		}
	})
}

// run tests what the agent must do on every platform.
func (p *port) run(t *testing.T, platform string) {
	if got := p.agent(t, "version").Output(); !strings.Contains(got, platform) {
		t.Fatalf("version printed %q", got)
	}
	t.Run("a stream outlives its edge", p.streamOutlivesItsEdge)
	t.Run("a stream ends as its service did", p.streamEndsAsItsServiceDid)
	t.Run("a program answers", p.programAnswers)
	t.Run("messages outlive a kill", p.messagesOutliveAKill)
}

// A portedAgent is an agent that runs on a port.
type portedAgent struct {
	*rig.Daemon
	name    string
	command func(args ...string) *rig.Cmd // on its directory
}

// enrol returns once a new agent, which is named after the test, has connected.
func (p *port) enrol(t *testing.T, flags ...string) *portedAgent {
	dir := p.path(t.TempDir())
	a := &portedAgent{name: agentName(t)}
	a.command = func(args ...string) *rig.Cmd { return p.agent(t, append(args, "--dir", dir)...) }
	a.Daemon = a.command(append([]string{"agent", "--token-file", p.path(p.TokenFile(a.name))}, flags...)...).Start()
	a.edge()
	return a
}

func agentName(t *testing.T) string { return strings.NewReplacer("/", "-", "_", "-").Replace(t.Name()) }

// edge returns the address through which the agent connected last.
func (a *portedAgent) edge() string { return a.WaitLog(`(?s).*connected"? edge=(\S+)`)[1] }

// gateway describes a command on the gateway's directory.
func (p *port) gateway(t *testing.T, args ...string) *rig.Cmd {
	return rig.Holdfast(t, append(args, "--dir", p.Dir)...).On(p.Host)
}

// serve returns the address of a service that hands each connection to f.
func (p *port) serve(t *testing.T, f func(*net.TCPConn)) string {
	ln := p.Listen("127.0.0.1:0")
	t.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			f(conn.(*net.TCPConn))
			conn.Close()
		}
	}()
	return ln.Addr().String()
}

func (p *port) streamOutlivesItsEdge(t *testing.T) {
	a := p.enrol(t, "--expose", "echo="+p.serve(t, func(c *net.TCPConn) { _, _ = io.Copy(c, c) }))
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	// The second half waits for the kill, so the stream cannot end before it.
	rest, gate := io.Pipe()
	connect := p.gateway(t, "connect", a.name, "echo")
	connect.Stdin = io.MultiReader(bytes.NewReader(sent[:len(sent)/2]), rest, bytes.NewReader(sent[len(sent)/2:]))
	stream := connect.Start()
	defer gate.Close()
	rig.Eventually(t, "the first echo", func() bool { return stream.Stdout() != "" })

	edge := a.edge()
	p.Edges[edge].Kill()
	defer func() { p.Edges[edge].Restart().WaitPort(edge) }()
	gate.Close()
	if got := stream.Wait(); got.Status != 0 || got.Stdout != string(sent) {
		t.Errorf("%d of %d bytes came back, with status %d: %s", len(got.Stdout), len(sent), got.Status, got.Stderr)
	}
	rig.Eventually(t, "the log to name another edge", func() bool { return a.edge() != edge })
}

func (p *port) streamEndsAsItsServiceDid(t *testing.T) {
	ending := func(linger int) string {
		return p.serve(t, func(c *net.TCPConn) {
			_, _ = io.CopyN(c, c, 1)
			_ = c.SetLinger(linger)
		})
	}
	a := p.enrol(t, "--expose", "closes="+ending(-1), "--expose", "aborts="+ending(0), "--expose", "absent=127.0.0.1:1")
	if got := p.gateway(t, "connect", a.name, "closes").Input("x").Run(); got.Status != 0 || got.Stdout != "x" {
		t.Errorf("a close gave %+v", got)
	}
	if got := p.gateway(t, "connect", a.name, "absent").Input("x").Run(); got.Status == 0 || !strings.Contains(got.Stderr, "refuses connections") {
		t.Errorf("a closed port gave %+v", got)
	}
	if p.losesResets {
		t.Log("an abort cannot be tested here")
	} else if got := p.gateway(t, "connect", a.name, "aborts").Input("x").Run(); got.Status == 0 || !strings.Contains(got.Stderr, "reset") {
		t.Errorf("an abort gave %+v", got)
	}
}

func (p *port) handling(t *testing.T, topic string) string {
	command, err := json.Marshal(p.program)
	must(t, err)
	return "--handle=" + topic + "=" + string(command)
}

func (p *port) programAnswers(t *testing.T) {
	a := p.enrol(t, p.handling(t, "job"))
	if got := p.gateway(t, "send", "--to", a.name, "job", "--wait").Input("hello\n").Output(); got != "job hello" {
		t.Errorf("the reply is %q", got)
	}
}

func (p *port) messagesOutliveAKill(t *testing.T) {
	bodies := []string{"one", "two", "stall", "four", "five"}
	a := p.enrol(t, p.handling(t, "down"), "--repeatable", "down")
	var ids []string
	for _, body := range bodies {
		ids = append(ids, p.gateway(t, "send", "--to", a.name, "down").Input(body+"\n").Output())
	}
	a.WaitLog(`program started.* id=` + ids[2])
	p.gateway(t, "fate", ids[1], "--wait").Output() // a program does not wait for the last one's outcome to be synced
	a.Kill()
	a.command("send", "up", "--lines").Input(strings.Join(bodies, "\n")).Output()
	a.Restart().WaitLog("connected")
	a.Restart() // about when it delivers them

	for i, id := range ids {
		if got := p.gateway(t, "fate", id, "--wait", "--reply").Output(); got != "down "+bodies[i] {
			t.Errorf("message %d has the reply %q", i, got)
		}
	}
	if log := a.Log(); strings.Contains(log, ids[0]) || strings.Contains(log, ids[1]) {
		t.Error("a message that had been handled was run again")
	}
	a.Kill()
	a.command("send", "up").Input("last").Output() // a duplicate would come before it
	a.Restart()
	var got []string
	for line := range strings.Lines(p.gateway(t, "recv", "up", "--follow", "--limit", fmt.Sprint(len(bodies)+1)).Output()) {
		var record struct{ Body string }
		must(t, json.Unmarshal([]byte(line), &record))
		got = append(got, record.Body)
	}
	if !slices.Equal(got, append(bodies, "last")) {
		t.Errorf("the gateway received %q", got)
	}
}
