package agent

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestRepeatedAdviceKeepsTheBackoffOfADrain(t *testing.T) {
	var a advice
	now := time.Now()
	drain := &wire.Advice{Leave: []string{"192.0.2.1:443"}}
	a.renew(drain, now)
	retry := now.Add(time.Second)
	a.tries, a.leaveAt = 3, retry

	if a.renew(drain, now); a.tries != 3 || !a.leaveAt.Equal(retry) {
		t.Errorf("after the same advice: %+v", a)
	}
	if a.renew(&wire.Advice{Leave: []string{"192.0.2.2:443"}}, now); a.tries != 0 || !a.leaveAt.Equal(now) {
		t.Errorf("after another drain's: %+v", a)
	}
}
