package selection_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/selection"
)

const savedState = `{
  "name": "gateway.example:443",
  "edge": "203.0.113.2:443",
  "candidates": ["203.0.113.3:443", "203.0.113.2:443", "203.0.113.1:443"],
  "ranking": [
    {"address": "203.0.113.1:443", "handshake_ns": 5000000},
    {"address": "203.0.113.2:443", "handshake_ns": 40000000},
    {"address": "203.0.113.3:443", "handshake_ns": 120000000}
  ],
  "measured": "2000-01-01T00:00:00Z"
}`

func holding(text string) func(path string) error {
	return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
}

func TestABadStateFileCostsNothing(t *testing.T) {
	edited := func(from, to string) func(string) error { return holding(strings.Replace(savedState, from, to, 1)) }
	for kind, spoil := range map[string]func(path string) error{
		"empty":            holding(""),
		"null":             holding("null"),
		"zeroed":           holding(strings.Repeat("\x00", 4096)),
		"truncated":        holding(savedState[:100]),
		"huge":             holding(savedState + strings.Repeat(" ", 1<<20)),
		"of another name":  edited("gateway", "other"),
		"bad address":      edited("113.2", "113.256"),
		"repeated address": edited("113.3", "113.1"),
		"negative time":    edited("5000000", "-5"),
		"read-only":        func(path string) error { return os.WriteFile(path, nil, 0o400) },
		"a directory":      func(path string) error { return os.Mkdir(path, 0o700) },
		"unwritable, even for root": func(path string) error {
			dir := filepath.Dir(path)
			return errors.Join(os.Remove(dir), holding("")(dir))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.cfg.StateFile = filepath.Join(t.TempDir(), "edges.json")
				if err := spoil(w.cfg.StateFile); err != nil {
					t.Fatal(err)
				}
				fast, _, _ := w.threeEdges()
				if remembered := w.dialer().Ranking(); len(remembered) > 0 {
					t.Errorf("believed %v", remembered)
				}
				w.settled().wantOn(fast)
			})
		})
	}
}

func TestRememberedAddressesServeWhileDNSIsDown(t *testing.T) {
	for kind, breakDNS := range map[string]func(*world){
		"refusing":   func(w *world) { w.RefuseDNS(true) },
		"no records": func(w *world) { w.publish() },
		"silent":     func(w *world) { w.slowDNS(time.Hour) },
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.cfg.StateFile = filepath.Join(t.TempDir(), "edges.json")
				if err := holding(savedState)(w.cfg.StateFile); err != nil {
					t.Fatal(err)
				}
				fast, middle, slow := w.threeEdges()
				breakDNS(w)
				c := w.client()
				if took := c.connect(); took != 3*40*ms {
					t.Errorf("connected after %v, want three round trips", took)
				}
				c.wantOn(middle)
				time.Sleep(4 * interval)
				c.wantOn(fast)
				fast.Kill()
				middle.Kill()
				c.connect()
				c.wantOn(slow)
			})
		})
	}
}

func FuzzStateFile(f *testing.F) {
	f.Add(savedState)
	f.Add(`{"name":"gateway.example:443","edge":"[::1]:0","ranking":[{"address":"192.0.2.9:1"}],"measured":"9999-01-01T00:00:00Z"}`)
	f.Fuzz(func(t *testing.T, text string) {
		simulate(t, func(t *testing.T, w *world) {
			w.cfg.StateFile = filepath.Join(t.TempDir(), "edges.json")
			if err := holding(text)(w.cfg.StateFile); err != nil {
				t.Fatal(err)
			}
			w.threeEdges()
			if err := w.client().race(selection.Attempt{}); err != nil {
				t.Fatal(err)
			}
		})
	})
}
