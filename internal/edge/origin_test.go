package edge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var discard = slog.New(slog.DiscardHandler)

func tableOf(addrs ...string) *originTable {
	table := new(originTable)
	for _, addr := range addrs {
		table.active = append(table.active, newOrigin(netip.MustParseAddrPort(addr), nil))
	}
	return table
}

func TestClientsSpreadEvenlyAndOnlyThoseOfALostOriginMove(t *testing.T) {
	table := tableOf("10.0.0.1:443", "10.0.0.2:443", "10.0.0.2:444", "[2001:db8::1]:443")
	lost := table.active[0]
	const clients = 8000
	share := map[*origin]int{}
	for i := range clients {
		client := netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)})
		lost.down.Store(false)
		first, retry := table.choose(client, nil), table.choose(client, []*origin{lost})
		share[first]++
		lost.down.Store(true)
		if after := table.choose(client, nil); after == lost || after != retry || first != lost && after != first {
			t.Fatalf("%v goes to %v, then to %v, and retries on %v", client, first.addr, after.addr, retry.addr)
		}
	}
	for _, o := range table.active {
		if n := share[o]; n < clients/4*9/10 || n > clients/4*11/10 {
			t.Errorf("%v has %d clients of %d", o.addr, n, clients)
		}
	}
}

func TestEveryReleaseChoosesTheSameOrigins(t *testing.T) {
	table := tableOf("10.0.0.1:443", "10.0.0.2:443", "10.0.0.3:443")
	var got []byte
	for i := range byte(24) {
		got = append(got, '0'+table.choose(netip.AddrFrom4([4]byte{192, 0, 2, i}), nil).addr.Addr().As4()[3])
	}
	if want := "231211233221233112231211"; string(got) != want {
		t.Errorf("choices are %s, want %s", got, want)
	}
}

func TestHealthFollowsRunsOfChecks(t *testing.T) {
	// States are up, down and X for dead.
	for checks, want := range map[string]string{
		"--+--+--+": "uuuuuuuuu",
		"---++":     "uuddu",
		"-----++":   "uudXXdu",
		"---+-+-++": "uuddddddu",
	} {
		var h health
		var got []byte
		for _, c := range checks {
			switch h = h.after(c == '+'); {
			case h.dead():
				got = append(got, 'X')
			case h.down:
				got = append(got, 'd')
			default:
				got = append(got, 'u')
			}
		}
		if string(got) != want {
			t.Errorf("checks %s give %s, want %s", checks, got, want)
		}
	}
}

func TestFrozenOriginIsDeadWithinTenSecondsAndAShortageIsNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frozen, starved := new(origin), new(origin)
		began := time.Now()
		check := func(ctx context.Context, o *origin) error {
			if o == starved {
				return fmt.Errorf("probe: %w", errNoVerdict)
			}
			if time.Since(began) > 0 { // it freezes at the worst moment, just after a check
				<-ctx.Done()
			}
			return ctx.Err()
		}
		go watchHealth(t.Context(), frozen, check, DefaultConfig().CheckInterval, discard)
		go watchHealth(t.Context(), starved, check, DefaultConfig().CheckInterval, discard)
		for second := 1; second <= 12; second++ {
			time.Sleep(time.Second)
			synctest.Wait()
			if frozen.down.Load() != (second >= 8) || frozen.dead.Load() != (second >= 10) || starved.down.Load() {
				t.Errorf("after %d s: down %t, dead %t, starved down %t", second, frozen.down.Load(), frozen.dead.Load(), starved.down.Load())
			}
		}
	})
}

func TestOriginsFollowTheirNamesAndOutliveAFailingResolver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var record atomic.Pointer[netip.Addr]
		lookup := func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if addr := record.Load(); addr != nil && host == "gateway.example" {
				return []netip.Addr{*addr}, nil
			}
			return nil, errors.New("no such host")
		}
		cfg := DefaultConfig()
		life, stop := context.WithCancel(t.Context())
		s := newOriginSet(life, &cfg, discard, lookup, func(context.Context, *origin) error { return nil })
		var running sync.WaitGroup
		running.Go(s.run)
		defer running.Wait()
		defer stop()
		want := func(after time.Duration, active, all string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			if table := s.table(); listOf(table.active) != active || listOf(table.all) != all {
				t.Fatalf("active %q of %q, want %q of %q", listOf(table.active), listOf(table.all), active, all)
			}
		}

		s.set([]target{{name: "gateway.example", port: 1}})
		<-s.known
		want(0, "", "")
		record.Store(new(netip.MustParseAddr("10.0.0.1")))
		want(lookupRetry, "10.0.0.1:1;", "10.0.0.1:1;")
		first := s.table().active[0]
		first.flows.Add(1)

		record.Store(nil)
		want(time.Minute, "10.0.0.1:1;", "10.0.0.1:1;")
		record.Store(new(netip.MustParseAddr("10.0.0.2")))
		want(lookupInterval, "10.0.0.2:1;", "10.0.0.2:1;10.0.0.1:1;")
		s.set([]target{{name: "mistyped.example", port: 1}})
		want(time.Minute, "10.0.0.2:1;", "10.0.0.2:1;10.0.0.1:1;")

		s.set([]target{{addr: first.addr.Addr(), port: 1}})
		want(2*time.Second, "10.0.0.1:1;", "10.0.0.1:1;")
		if s.table().active[0] != first || first.removed.Load() != nil {
			t.Error("an origin that came back is still draining")
		}
	})
}

func listOf(origins []*origin) (list string) {
	for _, o := range origins {
		list += o.addr.String() + ";"
	}
	return list
}

func TestAnIPv6NetworkIsOneSource(t *testing.T) {
	l := newLimits(10, 1)
	for _, c := range []struct {
		client string
		want   refusal
	}{
		{"2001:db8:0:1::1", 0}, {"2001:db8:0:1::2", refusedSource}, {"2001:db8:0:2::1", 0},
		{"192.0.2.1", 0}, {"192.0.2.2", 0}, {"192.0.2.1", refusedSource},
	} {
		if got := l.acquire(netip.MustParseAddr(c.client)); got != c.want {
			t.Errorf("%s: refusal %q, want %q", c.client, refusalNames[got], refusalNames[c.want])
		}
	}
}
