package systems

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

const windows = "windows/amd64"

// Wine is not Windows. It runs the same binary against the same interfaces, but on
// Linux's sockets and files, and it enforces no accounts or access lists.
func TestWine(t *testing.T) {
	w := startWine(t)
	w.run(t, windows)
	t.Run("error numbers are recognised", w.errorNumbersAreRecognised)
	t.Run("a witness without IPv6 abstains", w.witnessWithoutIPv6Abstains)
	t.Run("reload changes nothing", w.reloadChangesNothing)
	t.Run("commands do not take the agent for stopped", w.commandsDoNotTakeTheAgentForStopped)
	t.Run("a failed service install is undone", w.failedServiceInstallIsUndone)
}

func TestZipsAreReproducible(t *testing.T) {
	first, second := filepath.Dir(released(t, windows, "SHA256SUMS")), t.TempDir()
	build(t, "sh", "-c", `umask 077; TZ=Asia/Tokyo "$@"`, "sh", "make", "-C", checkout, "dist", "PLATFORMS="+windows, "VERSION=v"+version, "DIST="+second)
	rig.Command(t, "diff", "--recursive", first, second).Output()
}

// wine is a fresh installation of Wine, with the release in it.
type wine struct {
	port
	home string
}

func startWine(t *testing.T) *wine {
	w := &wine{port: port{losesResets: true}, home: t.TempDir()}
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		archive, err := zip.OpenReader(released(t, windows, name+"_*.zip"))
		must(t, err)
		must(t, os.CopyFS(w.home, archive))
		archive.Close()
	}
	w.Site = startSite(t)
	w.path = func(path string) string { return "Z:" + strings.ReplaceAll(path, "/", `\`) }
	w.agent = func(t *testing.T, args ...string) *rig.Cmd { return w.released(t, "holdfast-agent", args...) }
	w.program = []string{w.path(rig.File(t, "job.cmd", `@set /p line=
@if "%line%%HOLDFAST_MESSAGE_ATTEMPT%"=="stall1" ping -n 60 127.0.0.1 >nul
@echo %HOLDFAST_MESSAGE_TOPIC% %line%
`))}

	// The server makes every socket, and so must be on the host too. Asked to stop, it
	// ends the processes of this installation and no others.
	prefix := filepath.Join(w.home, ".wine")
	must(t, os.Mkdir(prefix, 0o700))
	server := w.command(t, "wineserver", "--foreground", "--persistent").Start()
	// To ask Wine would race with the server for the choice of the socket's directory.
	rig.Eventually(t, "Wine's server", func() bool {
		return strings.Contains(read(t, fmt.Sprintf("/proc/%d/net/unix", server.Pid())), " socket\n")
	})
	t.Cleanup(func() {
		server.Signal(os.Interrupt)
		server.Wait()
	})
	w.command(t, "wine", "wineboot", "--init").Output()
	build(t, "x86_64-w64-mingw32-gcc", "-shared", "-o", prefix+"/drive_c/windows/system32/bcryptprimitives.dll", "testdata/bcryptprimitives.c")
	return w
}

func (w *wine) command(t *testing.T, program string, args ...string) *rig.Cmd {
	cmd := rig.Command(t, program, args...).On(w.Host)
	cmd.Env = []string{
		"HOME=" + w.home, "TMPDIR=" + w.home, "WINEPREFIX=" + w.home + "/.wine", "DISPLAY=", "WINEDEBUG=-all,err+all",
		"WINEDLLOVERRIDES=mscoree,mshtml=", // which it would offer to download
	}
	return cmd
}

// released describes a run of one of the release's binaries.
func (w *wine) released(t *testing.T, name string, args ...string) *rig.Cmd {
	exe := fmt.Sprintf("%[1]s/%[2]s_%[3]s_windows_amd64/%[2]s.exe", w.home, name, version)
	return w.command(t, "wine", append([]string{exe}, args...)...)
}

func (w *wine) errorNumbersAreRecognised(t *testing.T) {
	exe := filepath.Join(t.TempDir(), "errno.exe")
	build(t, "env", "GOOS=windows", "GOARCH=amd64", "go", "test", "-c", "-vet=off", "-o", exe, checkout+"/internal/base/errno")
	// Under Wine, the case of an abort reads EOF.
	if got := w.command(t, "wine", exe, "-test.v", "-test.skip=Recognised/aborts").Output(); !strings.Contains(got, "--- PASS: TestRealFailures") {
		t.Error(got)
	}
}

func (w *wine) witnessWithoutIPv6Abstains(t *testing.T) {
	w.IP("route del ::/0")
	for name, addr := range map[string]string{"six": "[2001:db8:ffff::1]:4443", "closed": "127.0.1.9:4443"} {
		w.gateway(t, "edges", "add", name, addr).Output()
		defer w.gateway(t, "edges", "remove", name).Run()
	}
	w.released(t, "holdfast", "witness", "--origin", rig.SiteOrigin, "--pin", w.gateway(t, "pin").Output(), "--watch", w.EdgeAddrs[0]).Start()
	votes := map[string]bool{}
	rig.Eventually(t, "a vote against the closed edge", func() bool {
		var edges []struct {
			Name    string
			Against []string
		}
		must(t, json.Unmarshal([]byte(w.gateway(t, "edges", "list", "--json").Output()), &edges))
		for _, e := range edges {
			votes[e.Name] = slices.Contains(e.Against, "edge1")
		}
		return votes["closed"]
	})
	if votes["six"] {
		t.Error("it voted against an edge to which it has no route")
	}
}

func (w *wine) reloadChangesNothing(t *testing.T) {
	a := w.enrol(t, w.handling(t, "job"))
	if got := a.command("reload").Run(); got.Status != 1 || !strings.Contains(got.Stderr, "only Linux can reload") {
		t.Errorf("reload gave %+v", got)
	}
	w.gateway(t, "send", "--to", a.name, "job", "--wait").Input("hello\n").Output()
	if !a.Running() || strings.Count(a.Log(), "connected") != 1 {
		t.Error("the agent was disturbed")
	}
}

// Wine has no Unix sockets, and so no control socket.
func (w *wine) commandsDoNotTakeTheAgentForStopped(t *testing.T) {
	a := w.enrol(t)
	for _, args := range [][]string{{"status"}, {"send", "up"}, {"pause"}} {
		if got := a.command(args...).Run(); got.Status != 1 || !strings.Contains(got.Stderr, "has no control socket") {
			t.Errorf("%s gave %+v", args[0], got)
		}
	}
	a.Kill()
	a.command("resume").Output()
}

// Wine has a service manager, but no virtual accounts, so the install gets no further.
func (w *wine) failedServiceInstallIsUndone(t *testing.T) {
	settings := rig.File(t, "agent.toml", `dir = 'C:\ProgramData\holdfast'`)
	for range 2 { // or else the second would find that the service exists
		got := w.agent(t, "service", "install", "--config", w.path(settings)).Run()
		if got.Status != 1 || !strings.Contains(got.Stderr, `find the account NT SERVICE\holdfast-agent`) {
			t.Errorf("service install gave %+v", got)
		}
	}
}
