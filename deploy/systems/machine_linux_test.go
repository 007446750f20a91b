package systems

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/test/testenv"
)

const (
	debianSuite    = "bookworm"
	debianPackages = "apparmor,busybox-static,ca-certificates,dbus,docker.io,haproxy,iproute2,iptables,kmod,linux-image-cloud-amd64," +
		"nftables,openssh-server,rpm,socat,systemd-sysv,udev"
	// The dot hides it from the go command, since only root can read it.
	debianDir = cache + "/.debian"

	// patience outlasts a boot, and the limit that the guest sets on each script.
	patience = 20 * time.Minute
)

var keep = flag.Bool("keep", false, "leave the Debian machine running for the next run; a run without -keep ends it")

// A machine is Debian under QEMU. It has no network card: the test reaches it by
// a serial port, on which testdata/debian/serve runs scripts.
type machine struct {
	port   net.Conn
	output *bufio.Reader   // from the port
	saved  map[string]bool // the states that QEMU has
}

// bootstrap puts a Debian system in root, from this host's mirror.
func bootstrap(t *testing.T, root string) {
	stamp := debianDir + "/packages"
	if made, _ := os.ReadFile(stamp); string(made) == debianSuite+" "+debianPackages {
		return
	}
	mirrors := strings.Fields(rig.Command(t, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").Output())
	if len(mirrors) == 0 {
		testenv.Missing(t, "a Debian mirror in apt's lists")
	}
	must(t, os.RemoveAll(debianDir))
	must(t, os.MkdirAll(debianDir, 0o700)) // it will hold setuid programs
	// In a namespace of its own, an interrupted run leaves nothing mounted.
	build(t, "unshare", "--mount", testenv.Tool(t, "debootstrap"), "--arch=amd64", "--variant=minbase",
		"--include="+debianPackages, debianSuite, root, mirrors[0])
	must(t, os.WriteFile(stamp, []byte(debianSuite+" "+debianPackages), 0o600))
}

func startQEMU(t *testing.T) {
	root, disk := debianDir+"/root", debianDir+"/disk"
	bootstrap(t, root)
	build(t, "sh", "-ec", `rm -f "$0"/var/cache/apt/archives/*.deb "$1"
		install testdata/debian/serve "$0/usr/local/sbin"
		install -m 644 testdata/debian/serve.service "$0/etc/systemd/system"
		systemctl --root "$0" enable serve.service
		systemctl --root "$0" disable docker.service docker.socket containerd.service haproxy.service ssh.service
		echo debian > "$0/etc/hostname"
		echo nameserver 192.0.2.53 > "$0/etc/resolv.conf"`, root, disk)
	build(t, "mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G")
	qemu := []string{
		testenv.Tool(t, "qemu-system-x86_64"), "-accel", "tcg", "-smp", "1", "-m", "1536", "-nodefaults", "-display", "none", "-nic", "none",
		// While the guest is busy, its clock counts instructions, so a slow host trips none of its timeouts.
		"-icount", "shift=0",
		"-kernel", root + "/vmlinuz", "-initrd", root + "/initrd.img",
		// QEMU would translate a program again for each address at which it is loaded.
		"-append", "root=/dev/vda rw console=ttyS0 quiet norandmaps mitigations=off cryptomgr.notests",
		"-drive", "if=virtio,format=raw,snapshot=on,file=" + disk, "-device", "virtio-rng",
		"-serial", "file:" + debianDir + "/console",
		"-qmp", "unix:" + debianDir + "/monitor,server=on,wait=off",
		"-chardev", "socket,id=port,server=on,wait=off,path=" + debianDir + "/port",
		"-device", "virtio-serial", "-device", "virtserialport,chardev=port,name=test",
	}
	if *keep {
		rig.Command(t, "nice", append(qemu, "-daemonize")...).Output()
	} else {
		rig.Command(t, "nice", qemu...).Start()
	}
}

// boot starts the machine, or finds the one that -keep has left.
func boot(t *testing.T) *machine {
	testenv.Root(t)
	m := &machine{saved: make(map[string]bool)}
	connect := func() bool {
		var err error
		m.port, err = net.Dial("unix", debianDir+"/port")
		return err == nil
	}
	if !connect() {
		startQEMU(t)
		rig.Eventually(t, "QEMU's serial port", connect)
	}
	m.output = bufio.NewReader(m.port)
	t.Cleanup(func() {
		if *keep {
			control(t, "stop", "")
		} else {
			control(t, "quit", "SHUTDOWN")
		}
		m.port.Close()
	})
	for word := range strings.FieldsSeq(control(t, "info snapshots", "")) {
		m.saved[word] = *reuse || word == booted.name
	}
	return m
}

// control gives QEMU's monitor a command. It waits for the named event, or else
// returns what the command prints.
func control(t *testing.T, command, event string) string {
	t.Helper()
	monitor, err := net.Dial("unix", debianDir+"/monitor")
	must(t, err)
	defer monitor.Close()
	must(t, monitor.SetDeadline(time.Now().Add(patience)))
	fmt.Fprintf(monitor, `{"execute": "qmp_capabilities"}
		{"execute": "human-monitor-command", "arguments": {"command-line": %q}, "id": 1}`, command)
	for messages := json.NewDecoder(monitor); ; {
		var message struct {
			ID     int
			Event  string
			Return any // of the command, a string
			Error  json.RawMessage
		}
		must(t, messages.Decode(&message))
		output, _ := message.Return.(string)
		if message.Error != nil || strings.HasPrefix(output, "Error") {
			t.Fatalf("%s: %s%s", command, output, message.Error)
		}
		if message.Event == event && (event != "" || message.ID == 1) {
			return output
		}
	}
}

// A state is the machine's memory and disk after some set-up, which is done only once.
type state struct {
	name  string
	from  *state
	setUp func(*guest)
}

var booted = &state{name: "booted", setUp: func(g *guest) { g.run("systemctl is-system-running --wait") }}

// A guest is the machine in the hands of one test.
type guest struct {
	*machine
	t *testing.T
}

// at puts the machine in a state, whatever the last test has done to it.
func (m *machine) at(t *testing.T, s *state) *guest {
	g := &guest{m, t}
	if m.saved[s.name] {
		control(t, "loadvm "+s.name, "")
		control(t, "cont", "")
		return g
	}
	if s.from != nil {
		m.at(t, s.from)
	}
	began := time.Now()
	s.setUp(g)
	t.Logf("%s after %v", s.name, time.Since(began).Round(time.Second))
	control(t, "savevm "+s.name, "")
	m.saved[s.name] = true
	return g
}

func (g *guest) exchange(script, input string) (output string, status int) {
	g.t.Helper()
	must(g.t, g.port.SetDeadline(time.Now().Add(patience)))
	_, err := fmt.Fprintf(g.port, "%d %d\n%s%s", len(script), len(input), script, input)
	must(g.t, err)
	var size int
	if _, err := fmt.Fscanln(g.output, &status, &size); err != nil {
		g.t.Fatalf("%v; the console shows:\n%s", err, read(g.t, debianDir+"/console"))
	}
	text := make([]byte, size)
	_, err = io.ReadFull(g.output, text)
	must(g.t, err)
	return string(text), status
}

// run runs a script as root in /root, with the functions of testdata/debian/functions.
// The test fails with the first command that does.
func (g *guest) run(script string) string {
	g.t.Helper()
	output, status := g.exchange(read(g.t, "testdata/debian/functions")+script, "")
	if status != 0 {
		journal, _ := g.exchange("journalctl --boot --output short-monotonic --no-hostname | grep -v runuser | tail -60", "")
		g.t.Fatalf("exit status %d\n%s\nThe journal ends:\n%s", status, output, journal)
	}
	return output
}

// put copies files to a directory of the guest.
func (g *guest) put(dir string, paths ...string) {
	g.t.Helper()
	for _, path := range paths {
		script := fmt.Sprintf("install -D /dev/stdin '%s/%s'", dir, filepath.Base(path))
		if output, status := g.exchange(script, read(g.t, path)); status != 0 {
			g.t.Fatalf("%s: %s", script, output)
		}
	}
}

func (g *guest) reboot() {
	g.t.Helper()
	g.run("systemd-run --on-active=2 --timer-property=AccuracySec=1ms systemctl reboot")
	control(g.t, "info status", "RESET")
	g.run("systemctl is-system-running --wait || { systemctl --failed; false; }")
}
