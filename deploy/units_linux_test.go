package deploy

import (
	"path/filepath"
	"strings"
	"testing"
)

// Go exits with status 2 after a panic, a fatal error or the watchdog's SIGABRT,
// so no status can be told from a crash.
func TestEveryUnitIsRestartedAfterAnyExitAnyNumberOfTimes(t *testing.T) {
	units, _ := filepath.Glob("systemd/*.service")
	if len(units) == 0 {
		t.Fatal("there are no units")
	}
	for _, path := range units {
		head, service, _ := strings.Cut(read(t, path), "[Service]")
		if !strings.Contains(head, "\nStartLimitIntervalSec=0\n") || !strings.Contains(service, "\nRestart=always\n") ||
			strings.Contains(service, "RestartPreventExitStatus") {
			t.Errorf("%s can stay down after a crash", path)
		}
	}
}

func TestTheFirewallStartsBeforeDockerAndTheGateway(t *testing.T) {
	unit := read(t, "systemd/holdfast-firewall.service")
	if !strings.Contains(unit, "\nBefore=holdfast-gateway.service docker.service\n") {
		t.Errorf("its order is wrong:\n%s", unit)
	}
}
