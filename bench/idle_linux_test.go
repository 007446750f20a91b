package bench

import (
	"crypto/tls"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/test/rig"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/greeting"
)

const (
	// pingGap is the time between an idle agent's pings, and pingsSlowed how long it
	// takes to get there.
	pingGap     = 5 * time.Second
	pingsSlowed = 7 * time.Second
)

// BenchmarkIdleCPU measures a gateway whose agents do nothing but ping, beside that
// of the first release.
func BenchmarkIdleCPU(b *testing.B) {
	release := rig.BuildRelease(b, rig.FirstRelease)
	dir, fleet := enrolFleetAt(b, release)
	running := func(name, binary string) contender {
		return contender{name, func() figures { return idleCPU(b, binary, dir, fleet) }}
	}
	compare(b, running("Holdfast", rig.Binary(b, "holdfast")), running("the first release", release))
}

func idleCPU(b *testing.B, binary, dir string, fleet []*tls.Config) figures {
	t := &turn{TB: b}
	defer t.end()
	addr := rig.FreeAddr(t)
	gateway := rig.Command(t, binary, "gateway", "--dir", copyOf(t, dir), "--listen", addr,
		"--admission-rate", fmt.Sprint(len(fleet)), "--log-level", "warn").Start().WaitPort(addr)
	defer gateway.Kill()

	// Pings that are spread evenly are the dearest, since each finds the gateway asleep.
	start := time.Now()
	for i, cfg := range fleet {
		time.Sleep(time.Until(start.Add(2 * pingGap * time.Duration(i) / time.Duration(len(fleet)))))
		joinGateway(t, addr, cfg)
	}
	time.Sleep(pingsSlowed)
	start, cpu := time.Now(), cpuTime(t, gateway.Pid())
	time.Sleep(2 * pingGap)
	cores := (cpuTime(t, gateway.Pid()) - cpu).Seconds() / time.Since(start).Seconds()
	if open := descriptors(t, gateway.Pid()); open < float64(len(fleet)) {
		t.Fatalf("the gateway has only %v descriptors open for %d agents", open, len(fleet))
	}
	return figures{"cores for 1,000 agents": cores * 1000 / float64(len(fleet))}
}

// enrolFleetAt is enrolFleet by way of a binary, whose state later ones can open too.
func enrolFleetAt(b *testing.B, binary string) (dir string, fleet []*tls.Config) {
	t := &turn{TB: b}
	defer t.end()
	dir, addr := filepath.Join(t.TempDir(), "gateway"), rig.FreeAddr(t)
	rig.Command(t, binary, "init", "--dir", dir, "--name", addr).Output()
	token, err := pki.ParseToken(rig.Command(t, binary, "token", "--dir", dir, "--uses", fmt.Sprint(*fleetSize)).Output())
	must(t, err)
	defer rig.Command(t, binary, "gateway", "--dir", dir, "--listen", addr, "--log-level", "warn").Start().WaitPort(addr).Kill()

	for i := range *fleetSize {
		key, err := pki.NewKey()
		must(t, err)
		cert, err := pki.SelfSigned(key)
		must(t, err)
		cfg := token.Pin.TLSConfig("edges.test")
		cfg.Certificates, cfg.NextProtos = []tls.Certificate{cert}, []string{wire.EnrolALPN}
		conn, err := tls.Dial("tcp", addr, cfg)
		must(t, err)
		enrolled, err := greeting.Enrol(t.Context(), conn, &wire.Enrol{Secret: token.Secret, Name: fmt.Sprint("a", i)})
		must(t, err)
		conn.Close()
		cfg.Certificates = []tls.Certificate{{Certificate: [][]byte{enrolled.Certificate}, PrivateKey: key}}
		fleet = append(fleet, cfg)
	}
	return dir, fleet
}

// copyOf copies a state directory, with the modes of its files.
func copyOf(tb testing.TB, dir string) string {
	to := filepath.Join(tb.TempDir(), "copy")
	rig.Command(tb, "cp", "-a", dir, to).Output()
	return to
}
