package mailbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/mailbox/mailpb"
	"github.com/holdfast/holdfast/internal/store"
)

// maxTTL keeps a peer's TTL from overflowing a Duration. It is two centuries.
const maxTTL = 200 * 365 * 24 * time.Hour

// Serve answers a stream that a peer opened to [Service], and closes it. From is
// the account as of the link's start. When ctx ends, so does the exchange.
func (b *Mailbox) Serve(ctx context.Context, from store.Account, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.traffic, cancel)()
	x := newExchange(ctx, conn)
	defer x.close()
	if !b.tasks.enter() {
		return
	}
	defer b.tasks.running.Done()

	// The admission ends before the answer, upon which the peer may begin another.
	n, err := b.respond(ctx, x, from)
	if errors.Is(err, errNoRequest) {
		b.log.Debug("a message stream has ended", "agent", from.Name, "error", err)
		return
	}
	b.noteRefusal(from.Name, err)
	_ = x.answer(n, err) // if it is lost, the peer sends again and the marks drop the repeats
}

var errNoRequest = errors.New("it brought no request")

// respond takes part in an exchange up to its last answer, which it returns.
func (b *Mailbox) respond(ctx context.Context, x *exchange, from store.Account) (int, error) {
	v, err := b.pacer.enter(from)
	if err != nil {
		return 0, err
	}
	defer v.leave()
	var request mailpb.Request
	if err := x.read(&request); err != nil {
		return 0, fmt.Errorf("%w: %w", errNoRequest, err)
	}
	switch kind := request.Kind.(type) {
	case *mailpb.Request_Offer:
		return b.receive(ctx, x, v, from, kind.Offer)
	case *mailpb.Request_Report:
		return b.learnFates(from, kind.Report.Outcomes)
	}
	return 0, refuse(holdfast.Incompatible, "the request is of an unknown kind")
}

func (b *Mailbox) noteRefusal(agent string, err error) {
	switch holdfast.ReasonOf(err) {
	case holdfast.Busy:
		b.counts.busy.Add(1)
	case holdfast.Quota:
		b.counts.quota.Add(1)
		b.log.Warn("no room for messages, which stay with their sender", "agent", agent, "error", err)
	case holdfast.Copied:
		b.log.Warn("refused another tenant's messages, which stay with their sender", "agent", agent, "error", err)
	case holdfast.Protocol, holdfast.Invalid, holdfast.TooLarge, holdfast.Incompatible:
		b.log.Warn("a peer broke the message protocol", "agent", agent, "error", err)
	}
}

// receive grants part of an offer, and stores the batch that follows.
func (b *Mailbox) receive(ctx context.Context, x *exchange, v *admission, from store.Account, offer *mailpb.Offer) (int, error) {
	l, sizes := queue{Agent: from.ID, Topic: offer.Topic}, offer.Sizes
	if err := checkOffer(l.Topic, sizes); err != nil {
		return 0, err
	}
	sizes = sizes[:min(len(sizes), v.share())]
	if b.cfg.Turn != nil {
		n, wait := b.cfg.Turn(from.Tenant, len(sizes))
		if err := sleep(ctx, wait); err != nil {
			return 0, err
		}
		sizes = sizes[:n]
	}
	n, err := b.wouldFit(l, from.Tenant, sizes)
	if err != nil {
		return 0, err
	}
	n, release := b.receiving.take(l.Agent, sizes[:n])
	defer release()
	if n == 0 {
		return 0, refuse(holdfast.Busy, "other large messages are being received")
	}
	if err := v.wait(ctx, n); err != nil {
		return 0, err
	}
	letters, err := x.grant(l, sizes[:n])
	if err != nil {
		return 0, err
	}
	return b.accept(from, l, letters)
}

func checkOffer(topic string, sizes []uint32) error {
	if len(sizes) == 0 || len(sizes) > maxBatch {
		return refuse(holdfast.Protocol, "an offer of %d messages", len(sizes))
	}
	for _, size := range sizes {
		if size > maxSize {
			return refuse(holdfast.TooLarge, "an offer of a message of %d bytes", size)
		}
	}
	return names.Topic(topic)
}

// wouldFit returns how many messages there is room for, so that a full inbox
// costs no transfer. The last word is with accept.
func (b *Mailbox) wouldFit(l queue, tenant string, sizes []uint32) (int, error) {
	use, err := b.store.InboxUse(b.ctx, l)
	var tenantUse store.TenantUse
	if err == nil && tenant != "" {
		tenantUse, err = b.store.RecentTenantUse(b.ctx, tenant)
	}
	if err != nil {
		b.trouble("granting credit", err)
		return 0, err
	}
	for i, size := range sizes {
		cost := store.Cost(int64(size))
		err := inboxRoom(use, cost, b.cfg.InboxQuota)
		if err == nil && tenant != "" && cost > tenantUse.InboxRoom() {
			err = errTenantFull()
		}
		if err != nil {
			if i > 0 {
				return i, nil
			}
			if cost > use.DiskRoom {
				b.store.NoRoomFor(cost)
			}
			return 0, err
		}
		use = store.InboxUse{Agent: use.Agent + cost, Queue: use.Queue + cost, DiskRoom: use.DiskRoom - cost}
		tenantUse.Inbox += cost
	}
	return len(sizes), nil
}

// inboxRoom decides whether a message fits. A topic may take three quarters of
// what the peer's other topics leave, so that one which nobody consumes never
// shuts them out. An empty topic takes a message of any size while the inbox is
// under its quota, so that no message is too large for ever.
func inboxRoom(use store.InboxUse, cost, quota int64) error {
	others := use.Agent - use.Queue
	switch {
	case use.Agent >= quota, use.Queue > 0 && use.Queue+cost > (quota-others)/4*3:
		return refuse(holdfast.Quota, "the receiver's inbox is at its quota for this topic")
	case cost > use.DiskRoom:
		return refuse(holdfast.Quota, "the receiver's disk is full")
	}
	return nil
}

// errTenantFull gives no figure, which would tell an agent of other tenants' use.
func errTenantFull() error {
	return refuse(holdfast.Quota, "the messages of the agent's tenant are at their quota on the gateway")
}

// grant gives credit for messages of these sizes, and reads the batch.
func (x *exchange) grant(l queue, sizes []uint32) ([]store.Letter, error) {
	// The sender works out what remains of a TTL after this instant, so time
	// spent on the way, or in a paused link, never lengthens a message's life.
	granted := time.Now()
	credit := total(sizes)
	x.allow(credit)
	if err := x.answer(len(sizes), nil); err != nil {
		return nil, err
	}
	letters := make([]store.Letter, 0, len(sizes))
	for {
		var e mailpb.Envelope
		if err := x.read(&e); err != nil {
			return nil, err
		}
		if e.Sequence == 0 && len(letters) > 0 {
			return letters, nil
		}
		if err := checkEnvelope(&e); err != nil {
			return nil, err
		}
		size := int64(e.BodySize) + int64(headerBytes(e.Headers))
		if credit -= size; credit < 0 || len(letters) == len(sizes) {
			return nil, refuse(holdfast.Protocol, "the batch is larger than its grant")
		}
		letter := store.Letter{Queue: l, Seq: int64(e.Sequence), Writer: e.Writer, ID: e.Id, Headers: e.Headers, Body: make([]byte, e.BodySize), Size: size}
		if e.TtlMs != nil {
			letter.Expires = granted.Add(time.Duration(min(max(*e.TtlMs, -1), maxTTL.Milliseconds())) * time.Millisecond)
		}
		if _, err := io.ReadFull(x.r, letter.Body); err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
}

func checkEnvelope(e *mailpb.Envelope) error {
	switch {
	case e.Sequence == 0 || e.Sequence > math.MaxInt64 || !validID(e.Id) || !validID(e.Writer):
		return refuse(holdfast.Protocol, "an envelope has a malformed sequence number, writer or ID")
	case e.BodySize > holdfast.MaxBody:
		return refuse(holdfast.TooLarge, "a body of %d bytes", e.BodySize)
	}
	return checkHeaders(e.Headers)
}

// accept stores a batch, and returns how many letters, from the first on, the
// sender may forget.
func (b *Mailbox) accept(from store.Account, l queue, letters []store.Letter) (taken int, err error) {
	for taken < len(letters) && err == nil {
		var n int
		n, err = b.acceptSome(from, l, letters[taken:])
		taken += n
	}
	if taken > 0 {
		return taken, nil
	}
	return 0, err
}

// acceptSome stores the letters that are above their writer's mark and advances the
// marks, in one transaction. It stops early at a refusal, or for other tenants.
func (b *Mailbox) acceptSome(from store.Account, l queue, letters []store.Letter) (int, error) {
	var taken, repeats int
	var account store.Account
	var refusal error
	apply := func(tx *store.MailTx) {
		taken, repeats = 0, 0
		tx.Expect(letters[0])
		if account, refusal = hostStanding(tx, from); refusal != nil {
			return
		}
		for _, letter := range letters {
			if letter.Seq <= tx.Mark(l, letter.Writer) {
				repeats++
			} else if tx.WroteForAnother(letter, account.Tenant) {
				refusal = errInherited()
				break
			} else if refusal = b.roomFor(tx, account.Tenant, letter); refusal == nil {
				tx.Receive(letter)
			} else {
				break
			}
			if taken++; tx.ShouldYield() {
				break
			}
		}
	}
	err := b.store.Commit(context.Background(), store.Change{Agent: from.ID, Tenant: from.Tenant, Bytes: sizeOf(letters), Apply: apply})
	if err != nil {
		b.trouble("storing messages", err)
		return 0, err
	}
	if taken > 0 {
		b.counts.received.Add(uint64(taken - repeats))
		b.counts.duplicates.Add(uint64(repeats))
		b.announce(l, account.Tenant)
	}
	for _, letter := range letters[:taken] {
		b.watchExpiry(letter)
	}
	return taken, refusal
}

// errInherited is for an agent of the first release, which keeps its backlog when its
// directory enrols as another agent.
func errInherited() error {
	return refuse(holdfast.Copied, "these messages were queued for another agent; enrol as that one again, or stop this one and move its messages.db* away")
}

func (b *Mailbox) roomFor(tx *store.MailTx, tenant string, l store.Letter) error {
	limits := markLimits(b.cfg.InboxQuota)
	if !tx.RoomForMark(l, limits) {
		return refuse(holdfast.Quota, "the receiver's quota allows for %d recent pairs of a topic and a run of the sender", limits.Total)
	}
	err := inboxRoom(tx.InboxUse(l.Queue), store.Cost(l.Size), b.cfg.InboxQuota)
	if err == nil && tenant != "" && store.Cost(l.Size) > tx.TenantUse(tenant).InboxRoom() {
		return errTenantFull()
	}
	return err
}

// markLimits lets only those marks go that an honest sender has no more use for.
// It can repeat the batch that it is sending on a topic, and the one before, whose
// removal may have failed.
func markLimits(quota int64) store.MarkLimits {
	const perTopic, quotaPerMark = 2 * maxBatch, 16 << 10
	return store.MarkLimits{Total: max(quota/quotaPerMark, 4*perTopic), PerTopic: perTopic, Idle: memory}
}

// learnFates records a peer's report on messages that were sent to it.
func (b *Mailbox) learnFates(from store.Account, outcomes []*mailpb.Outcome) (int, error) {
	if len(outcomes) == 0 || len(outcomes) > maxBatch {
		return 0, refuse(holdfast.Protocol, "a report of %d outcomes", len(outcomes))
	}
	var n int
	err := b.record(from, func(tx *store.MailTx) {
		for n = 0; n < tx.Portion(len(outcomes)) && (n == 0 || !tx.ShouldYield()); {
			n += learnFirst(tx, from.ID, outcomes[n:tx.Portion(len(outcomes))])
		}
	})
	if err != nil {
		b.trouble("recording fates", err)
	} else if n < len(outcomes) {
		_, err = b.learnFates(from, outcomes[n:])
	}
	return len(outcomes), err
}

// learnFirst records the first of some outcomes, or all those in a row that say no more
// than handled. It returns how many.
func learnFirst(tx *store.MailTx, agent string, outcomes []*mailpb.Outcome) int {
	var handled []string
	for _, o := range outcomes {
		if holdfast.Fate(o.Fate) != holdfast.Handled || !validID(o.Id) || !resultOf(o).IsZero() {
			break
		}
		handled = append(handled, o.Id)
	}
	if len(handled) > 0 {
		tx.SetHandled(agent, handled)
		return len(handled)
	}
	o := outcomes[0]
	switch fate := holdfast.Fate(o.Fate); fate {
	case holdfast.Delivered, holdfast.Handled, holdfast.Failed, holdfast.Expired, holdfast.Interrupted:
		if validID(o.Id) {
			tx.SetFate(agent, o.Id, fate)
			if r := resultOf(o); !r.IsZero() {
				tx.SetResult(agent, o.Id, fate, r)
			}
		}
	}
	return 1
}

// resultOf returns what is to be kept of a peer's word, which goes with its fate.
func resultOf(o *mailpb.Outcome) store.Result {
	switch fate := holdfast.Fate(o.Fate); {
	case fate.Dead():
		return store.Result{Error: clip(o.Error)}
	case fate == holdfast.Handled:
		return store.Result{Reply: o.Reply[:min(len(o.Reply), holdfast.MaxReply)], Truncated: o.Truncated || len(o.Reply) > holdfast.MaxReply}
	}
	return store.Result{}
}
