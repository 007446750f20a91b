package mailbox

import (
	"context"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
)

// Send queues m for the peer m.Agent, and returns its ID once it is on disk.
func (b *Mailbox) Send(ctx context.Context, m holdfast.Message) (string, error) {
	ids, err := b.SendAll(ctx, []holdfast.Message{m})
	if err != nil {
		return "", err
	}
	return ids[0], nil
}

// SendAll queues messages in order, with one sync. It stops at the first that
// is refused, and returns the IDs of those before it along with the error.
func (b *Mailbox) SendAll(ctx context.Context, messages []holdfast.Message) (ids []string, refusal error) {
	letters := make([]store.Letter, 0, len(messages))
	var invalid error
	for _, m := range messages {
		if invalid = Check(m); invalid != nil {
			break
		}
		letters = append(letters, newLetter(m))
	}
	var queued uint64
	err := b.update(ctx, func(tx *store.MailTx) {
		ids, refusal, queued = nil, invalid, 0
		for _, l := range letters {
			if first := tx.FindKey(l.Lane, l.Key); first != "" {
				ids = append(ids, first)
				continue
			}
			if err := b.outboxRoom(tx, l); err != nil {
				refusal = err
				break
			}
			tx.Enqueue(l)
			ids = append(ids, l.ID)
			queued++
		}
	})
	if err != nil {
		return nil, err
	}
	b.counts.sent.Add(queued)
	for _, l := range letters[:len(ids)] {
		b.dispatch(l.Lane)
		b.watchExpiry(l)
	}
	return ids, refusal
}

func newLetter(m holdfast.Message) store.Letter {
	now := time.Now()
	l := store.Letter{
		Lane:    lane{Agent: m.Agent, Topic: m.Topic},
		ID:      newID(now),
		Key:     m.Key,
		Headers: m.Headers,
		Body:    m.Body,
		Size:    int64(len(m.Body) + headerBytes(m.Headers)),
	}
	if m.TTL != 0 {
		l.Expires = now.Add(min(m.TTL, maxTTL))
	}
	return l
}

// newID returns 80 random bits, which no other agent can guess, after the time,
// which keeps new entries together in an index.
func newID(now time.Time) string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(now.UnixMilli())<<16)
	rand.Read(id[6:])
	const length = 26 // without padding
	return strings.ToLower(base32.HexEncoding.EncodeToString(id[:])[:length])
}

func (b *Mailbox) outboxRoom(tx *store.MailTx, l store.Letter) error {
	cost, quota := store.Cost(l.Size), b.cfg.OutboxQuota
	switch {
	case cost > quota:
		return refuse(holdfast.TooLarge, "the message is too large for an outbox whose whole quota is %d bytes", quota)
	case tx.OutboxBytes(l.Agent)+cost > quota:
		return refuse(holdfast.Quota, "the outbox is at its quota of %d bytes", quota)
	case cost > tx.DiskRoom():
		return store.DiskFull(nil)
	}
	return nil
}

// Fate returns what is known of a message that was sent from here.
func (b *Mailbox) Fate(ctx context.Context, id string) (holdfast.Fate, error) {
	if b.ctx.Err() != nil {
		return "", errClosed()
	}
	fate, err := b.store.Fate(ctx, id)
	if err == nil && fate == "" {
		return "", refuse(holdfast.UnknownMessage, "no message with the ID %q was sent from here, or its fate is forgotten", id)
	}
	return fate, err
}
