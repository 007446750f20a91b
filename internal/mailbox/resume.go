package mailbox

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/handling"
	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/store"
)

// ErrStillRunning is the error of a handler that has left its work to the daemon's
// successor. The message stays on disk as running: for [Mailbox.Resume] to settle, or
// else to be judged as after a crash.
var ErrStillRunning = errors.New("the handler goes on in the next process")

// Resume has finish take the place of the handler that an agent's last process left
// running on m, which needs only its ID and its topic. The topic's other messages wait
// for that. Call it before the topic has a consumer.
func (b *Mailbox) Resume(m holdfast.Message, finish holdfast.Handler, options ...holdfast.HandlerOption) {
	d, s := b.newDispatcher(finish, option.Sum(options), 1), &slot{queue: queue{Topic: m.Topic}}
	b.mu.Lock()
	b.held[s.queue] = true
	b.mu.Unlock()
	b.tasks.start(func() {
		defer b.release(s.queue)
		var reply []byte
		outcome := d.call(handling.WithReply(b.ctx, &reply), m)
		if errors.Is(outcome, ErrStillRunning) {
			return
		}
		var gateway store.Account
		l, running := b.findRunning(gateway, m.ID)
		if !running {
			return
		}
		v, rest := d.judge(s, gateway, l, outcome)
		if v.fate == holdfast.Handled {
			v.letter = withReply(v.letter, reply)
		}
		verdicts := make(chan verdict, 1)
		verdicts <- v
		close(verdicts)
		b.settle(gateway, s.queue, verdicts)
		_ = sleep(b.ctx, rest) // the next process may try again at once
	})
}

func (b *Mailbox) findRunning(from store.Account, id string) (l store.Letter, running bool) {
	var found bool
	read := b.keepTrying("looking for a running message", func() error {
		return b.record(from, func(tx *store.MailTx) { l, found = tx.FindIncoming(context.Background(), id, false) })
	})
	return l, read && found && l.Running != store.NotRunning
}
