package mailbox

import (
	"context"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
)

// keyCost is about what a key's row and index entries take. A peer's keys may take
// as much as its outbox, but apart, so that they never shut out other messages.
const keyCost = 256

// Send queues m for the peer m.Agent, and returns its ID once it is on disk.
func (b *Mailbox) Send(ctx context.Context, m holdfast.Message) (string, error) {
	ids, err := b.SendAll(ctx, []holdfast.Message{m})
	if err != nil {
		return "", err
	}
	return ids[0], nil
}

// SendAll queues messages in order, with one sync. It stops at the first that
// is refused, and returns the IDs of those before it along with the error. If one
// has no recipient, none is queued.
func (b *Mailbox) SendAll(ctx context.Context, messages []holdfast.Message) ([]string, error) {
	if !b.tasks.enter() {
		return nil, errClosed()
	}
	defer b.tasks.running.Done()
	recipients := map[string]store.Account{}
	for _, m := range messages {
		if _, known := recipients[m.Agent]; !known {
			to, err := b.recipient(ctx, m.Agent)
			if err != nil {
				return nil, err
			}
			recipients[m.Agent] = to
		}
	}
	ids, queued, err := enqueue(ctx, b.store, b.cfg.OutboxQuota, recipients, messages, b.leavesSoon)
	b.counts.sent.Add(uint64(len(queued)))
	for _, l := range queued {
		b.dispatch(l.Queue)
		b.watchExpiry(l)
	}
	return ids, err
}

// leavesSoon reports whether a message that joins others in flight to a peer is to
// count as sent too.
func (b *Mailbox) leavesSoon(agent string) bool { return b.cfg.Cancellable && b.sender(agent) != nil }

// Enqueue is [Mailbox.SendAll] for an agent's database whose mailbox is not running.
func Enqueue(ctx context.Context, mail *store.Mail, quota int64, messages []holdfast.Message) ([]string, error) {
	ids, _, err := enqueue(ctx, mail, quota, map[string]store.Account{"": {}}, messages, nil)
	return ids, err
}

// enqueue also returns the letters that are new, which leaves out repeated keys. LeavesSoon may be nil.
func enqueue(ctx context.Context, mail *store.Mail, quota int64, recipients map[string]store.Account, messages []holdfast.Message,
	leavesSoon func(agent string) bool,
) (ids []string, queued []store.Letter, refusal error) {
	letters := make([]store.Letter, 0, len(messages))
	var invalid error
	for _, m := range messages {
		if invalid = Check(m); invalid != nil {
			break
		}
		letters = append(letters, newLetter(recipients[m.Agent], m))
	}
	if len(letters) == 0 {
		return nil, nil, invalid
	}
	first := recipients[messages[0].Agent]
	change := store.Change{Tenant: first.Tenant, Bytes: sizeOf(letters)}
	if len(recipients) == 1 {
		change.Agent = first.ID
	}
	change.Apply = func(tx *store.MailTx) {
		ids, queued, refusal = nil, nil, invalid
		for _, l := range letters {
			to, err := standing(tx, l.Agent)
			if err != nil {
				refusal = err
				return
			}
			first, differs := tx.FindKey(l)
			if differs {
				refusal = refuse(holdfast.KeyReused, "the key %q belongs to the message %s, which has another body or other headers", l.Key, first)
				return
			}
			if first != "" {
				ids = append(ids, first)
				continue
			}
			if err := outboxRoom(mail, tx, to.Tenant, l, quota); err != nil {
				refusal = err
				return
			}
			tx.Enqueue(l)
			if leavesSoon != nil && leavesSoon(l.Agent) {
				tx.ExtendSent(l.Queue)
			}
			ids, queued = append(ids, l.ID), append(queued, l)
		}
	}
	if err := mail.Commit(ctx, change); err != nil {
		return nil, nil, err
	}
	return ids, queued, refusal
}

func sizeOf(letters []store.Letter) (size int64) {
	for _, l := range letters {
		size += l.Size
	}
	return size
}

const quotaSetting = "outbox_quota"

// SaveQuota records the outbox's quota for [SavedQuota].
func (b *Mailbox) SaveQuota(ctx context.Context) error {
	if saved, err := SavedQuota(ctx, b.store); err == nil && saved == b.cfg.OutboxQuota {
		return nil
	}
	return b.update(ctx, func(tx *store.MailTx) { tx.SetSetting(quotaSetting, strconv.FormatInt(b.cfg.OutboxQuota, 10)) })
}

// SavedQuota returns the quota with which a database's mailbox last ran.
func SavedQuota(ctx context.Context, mail *store.Mail) (int64, error) {
	text, err := mail.Setting(ctx, quotaSetting)
	if err != nil || text == "" {
		return DefaultQuota, err
	}
	return strconv.ParseInt(text, 10, 64)
}

func newLetter(to store.Account, m holdfast.Message) store.Letter {
	now := time.Now()
	l := store.Letter{
		Queue:   queue{Agent: to.ID, Topic: m.Topic},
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

// SentAt returns the time in the ID of a message that was sent from here.
func SentAt(id string) time.Time {
	const timeDigits = 10 // of 5 bits, for 48
	id = strings.TrimPrefix(id, store.BroadcastPrefix)
	bits, _ := strconv.ParseInt(id[:min(len(id), timeDigits)], 32, 64) // newID wrote them
	return time.UnixMilli(bits >> 2).UTC()
}

func outboxRoom(mail *store.Mail, tx *store.MailTx, tenant string, l store.Letter, quota int64) error {
	switch cost := store.Cost(l.Size); {
	case cost > quota:
		return refuse(holdfast.TooLarge, "the message is too large for an outbox whose whole quota is %d bytes", quota)
	case tx.OutboxBytes(l.Agent)+cost > quota:
		return refuse(holdfast.Quota, "the outbox is at its quota of %d bytes", quota)
	case l.Key != "" && tx.Keys(l.Agent) >= quota/keyCost:
		// To forget one early would let its message be sent twice.
		return refuse(holdfast.Quota, "the outbox remembers %d keys, each for a week, which is all that its quota of %d bytes allows", quota/keyCost, quota)
	case cost > tx.DiskRoom():
		mail.NoRoomFor(cost)
		return store.DiskFull(nil)
	case tenant != "" && cost > tx.TenantUse(tenant).OutboxRoom():
		return refuse(holdfast.Quota, "the messages of tenant %q are at their quota", tenant)
	}
	return nil
}
