package locked

import "testing"

// A turnstile lets another party in at each Unlock.
type turnstile struct {
	held  bool
	other func()
}

func (t *turnstile) Lock() { t.held = true }

func (t *turnstile) Unlock() {
	t.held = false
	t.other()
}

func TestOthersChangeTheMapBetweenAnyTwoEntries(t *testing.T) {
	const size = 1000
	m, turns := map[int]int{}, 0
	for i := range size {
		m[i] = 0
	}
	mu := &turnstile{other: func() {
		if turns++; turns <= size { // the map grows more than once
			m[-turns], m[-turns-size], m[-turns-2*size] = 0, 0, 0
		}
	}}
	entries := 0
	for k := range All(mu, m) {
		if !mu.held || turns != entries {
			t.Fatalf("at entry %d, held is %t and others have had %d turns", entries, mu.held, turns)
		}
		m[k]++
		entries++
	}
	for i := range size {
		if m[i] != 1 {
			t.Errorf("entry %d was seen %d times", i, m[i])
		}
	}
	for range All(mu, m) {
		break
	}
	if mu.held {
		t.Error("a loop that ended early has kept the mutex")
	}
}
