package deploy

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// A job is a gateway, an edge and a connected agent that exposes "echo". All
// have their settings in variables.
type job struct {
	tb            testing.TB
	holdfast, dir string
	edge, agent   *rig.Daemon

	gatewayAdmin, edgeAdmin, agentAdmin string
}

func startJob(tb testing.TB, holdfast, agent string) *job {
	j := &job{tb: tb, holdfast: holdfast, dir: filepath.Join(tb.TempDir(), "gw")}
	j.gatewayAdmin, j.edgeAdmin, j.agentAdmin = rig.FreeAddr(tb), rig.FreeAddr(tb), rig.FreeAddr(tb)
	origin, public := rig.FreeAddr(tb), rig.FreeAddr(tb)
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	serve(tb, echo, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })

	j.run("init", "--name", public).Output()
	j.run("edges", "add", "only", public).Output()
	start := func(cmd *rig.Cmd, env ...string) *rig.Daemon {
		cmd.Env = append(cmd.Env, env...)
		return cmd.Start()
	}
	start(j.run("gateway"), "HOLDFAST_LISTEN="+origin, "HOLDFAST_ADMIN="+j.gatewayAdmin).WaitLog("listening")
	j.edge = start(j.run("edge"), "HOLDFAST_LISTEN="+public, "HOLDFAST_ORIGIN="+origin, "HOLDFAST_ADMIN="+j.edgeAdmin)
	j.startAgent(agent, "acme-01", "HOLDFAST_EXPOSE=echo="+echo.Addr().String())
	return j
}

func (j *job) startAgent(binary, name string, env ...string) {
	cmd := rig.Command(j.tb, binary, "agent")
	cmd.Env = append([]string{"HOLDFAST_DIR=" + j.tb.TempDir(), "HOLDFAST_ADMIN=" + j.agentAdmin, "HOLDFAST_TOKEN=" + j.run("token", name).Output()}, env...)
	j.agent = cmd.Start()
	rig.Eventually(j.tb, "the agent to be ready", func() bool { return get(j.tb, j.agentAdmin+"/readyz") == "ready\n" })
}

func (j *job) run(args ...string) *rig.Cmd {
	cmd := rig.Command(j.tb, j.holdfast, args...)
	cmd.Env = []string{"HOLDFAST_DIR=" + j.dir}
	return cmd
}

// wantStreamToOutliveItsEdge is the main job.
func (j *job) wantStreamToOutliveItsEdge() {
	r, w, err := os.Pipe()
	must(j.tb, err)
	defer r.Close()
	defer w.Close()
	cmd := j.run("connect", "acme-01", "echo")
	cmd.Stdin = r
	stream := cmd.Start()
	fmt.Fprintln(w, "before")
	rig.Eventually(j.tb, "an echo", func() bool { return stream.Stdout() != "" })
	j.edge.Kill()
	fmt.Fprintln(w, "after")
	w.Close()
	j.edge.Restart()
	if got := stream.Wait(); got.Status != 0 || got.Stdout != "before\nafter\n" {
		j.tb.Errorf("got %+v", got)
	}
}

// serve handles one connection at a time until the test ends.
func serve(tb testing.TB, ln net.Listener, handle func(net.Conn)) {
	tb.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			handle(conn)
			conn.Close()
		}
	}()
}

func get(tb testing.TB, url string) string {
	return rig.Command(tb, "curl", "--silent", "--noproxy", "*", url).Run().Stdout
}

func TestMainJobFromArchives(t *testing.T) {
	t.Parallel()
	startJob(t, unpacked(t, "holdfast"), unpacked(t, "holdfast-agent")).wantStreamToOutliveItsEdge()
}

func TestGoInstallAndTheReadmesProgramWorkFromGit(t *testing.T) {
	t.Parallel()
	const module = "github.com/holdfast/holdfast"
	released(t, "SHA256SUMS")                 // which compiles all that is needed here
	build(t, "..", nil, "go", "mod", "graph") // which puts every go.mod in the cache
	repo, bin, program := t.TempDir(), t.TempDir(), t.TempDir()
	env := []string{
		// The module comes from repo, and all others from the cache. No step
		// can reach a network, or leave this version in the cache.
		"GIT_CONFIG_GLOBAL=" + rig.File(t, "gitconfig", fmt.Sprintf(
			"[url \"file://%s\"]\ninsteadOf = https://%s\n[user]\nname = test\nemail = test@example.com\n", repo, module)),
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + rig.Command(t, "go", "env", "GOMODCACHE").Output() + "/cache/download",
		"GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0", "GOBIN=" + bin,
	}
	build(t, "..", append(env, "GIT_DIR="+repo, "GIT_WORK_TREE=."), "sh", "-ec",
		"git init; git add --all; git commit --message release; git tag v"+version)

	build(t, bin, env, "go", "install", "-ldflags=-s -w", module+"/cmd/...@v"+version)
	j := startJob(t, filepath.Join(bin, "holdfast"), filepath.Join(bin, "holdfast-agent"))
	j.wantStreamToOutliveItsEdge()
	if got := j.run("version").Output(); !strings.Contains(got, " v"+version+" ") {
		t.Errorf("version printed %q", got)
	}

	source := manual.Read(t, "docs/guides/library.md").Find(t, "package main")
	must(t, os.WriteFile(filepath.Join(program, "main.go"), []byte(source), 0o600))
	build(t, program, env, "sh", "-ec", "go mod init example; go get "+module+"@v"+version+"; go build -mod=mod -ldflags='-s -w'")
	if got := rig.Command(t, filepath.Join(program, "example")).Output(); got == "" || !strings.Contains(source, "// "+got+"\n") {
		t.Errorf("the guide's program printed %q, which is not what its comment says", got)
	}
}

// BenchmarkIdleAgent reports the size of the released agent, and the most that
// is resident while it is connected and idle for long enough to collect garbage.
func BenchmarkIdleAgent(b *testing.B) {
	binary := unpacked(b, "holdfast-agent")
	j := startJob(b, unpacked(b, "holdfast"), binary)
	for b.Loop() {
		time.Sleep(150 * time.Second)
	}
	status := read(b, fmt.Sprintf("/proc/%d/status", j.agent.Pid()))
	for field, unit := range map[string]string{"VmHWM": "MiB-peak", "VmRSS": "MiB-resident", "RssAnon": "MiB-private"} {
		kiB, err := strconv.ParseFloat(regexp.MustCompile(field + `:\s+(\d+)`).FindStringSubmatch(status)[1], 64)
		must(b, err)
		b.ReportMetric(kiB/1024, unit)
	}
	b.ReportMetric(float64(len(read(b, binary)))/1e6, "MB-file")
}
