package gateway

import (
	"bytes"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/store"
)

func TestAFleetThatIsSlowToReturnFromAReloadIsNotOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const agents = 60
		observe := func(p *handover.Process) *observer {
			return &observer{env: env{process: p}, carried: map[string]*visit{}, missing: map[string]store.Sighting{}, unstored: map[string][]store.Sighting{}}
		}
		arrive := func(o *observer, i int) *visit {
			v := &visit{arrival: store.Sighting{Identity: fmt.Sprint("a", i), Move: Move{Time: time.Now()}}, held: new(heldLink), heard: time.Now}
			o.arrived(v)
			return v
		}
		gone := func(o *observer) (names []string) {
			o.judgeSilences()
			for name, waiting := range o.unstored {
				if waiting[len(waiting)-1].Kind == store.Gone {
					names = append(names, name)
				}
			}
			return names
		}

		before, after := observe(handover.Simulate(t.Context(), nil)), observe(handover.Simulate(t.Context(), nil))
		for i := range agents {
			before.ended(arrive(before, i), link.ErrHandedOver)
		}
		delete(before.unstored, "a1") // as if its loss had been stored
		before.save()
		var snapshot bytes.Buffer
		_, err := before.process.Export(&snapshot)
		succeed(t, err)
		succeed(t, after.process.Import(&snapshot, nil))
		after.restore()

		for i := 2; i < agents; i++ {
			time.Sleep(time.Second)
			if names := gone(after); names != nil {
				t.Fatalf("after %d arrivals, %q are offline", i-2, names)
			}
			arrive(after, i)
		}
		time.Sleep(returnLull)
		if names := gone(after); len(names) != 2 {
			t.Errorf("%q are offline; want the two that stayed away", names)
		}
	})
}
