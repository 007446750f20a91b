package pace

import (
	"testing"
	"time"
)

func TestRestsOfMessages(t *testing.T) {
	var redos time.Duration
	for failures := 1; failures < 15; failures++ {
		redos += Redo(failures, 0.5)
	}
	for name, c := range map[string]struct{ got, want time.Duration }{
		"no backlog":            {Stagger(0, 0.5), 0},
		"a week's backlog":      {Stagger(1e6, 0.5), time.Second},
		"a first setback":       {Cooldown(1, 0, 0), 200 * time.Millisecond},
		"endless setbacks":      {Cooldown(1e9, 0, 0.5), 12500 * time.Millisecond},
		"what was asked":        {Cooldown(1, time.Minute, 0), time.Minute},
		"a dead letter's rests": {redos.Truncate(time.Minute), 15 * time.Minute},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestMeterShares(t *testing.T) {
	for _, c := range []struct {
		rate             float64
		contenders, want int
	}{{5000, 1, 500}, {5000, 100, 50}, {5000, 2000, 16}, {5000, 25_000, 3}, {5000, 1e6, 1}, {0.01, 1, 1}} {
		if got := (&Meter{rate: c.rate, Contenders: c.contenders}).Share(); got != c.want {
			t.Errorf("%d contenders for %v a second get %d each, want %d", c.contenders, c.rate, got, c.want)
		}
	}
}

func TestMeterBooksInOrderUpToItsHorizon(t *testing.T) {
	m, now := NewMeter(10), time.Unix(0, 0)
	for turn := range 31 {
		if wait, ok := m.Book(now, 10); !ok || wait != time.Duration(turn)*time.Second {
			t.Fatalf("turn %d is in %v (%v)", turn, wait, ok)
		}
	}
	retry, ok := m.Book(now, 10)
	if ok || m.Idle(now) {
		t.Fatal("a turn was booked past the horizon")
	}
	if _, ok := m.Book(now.Add(retry), 10); !ok {
		t.Error("there was no turn at the time to ask again")
	}
}
