package store

import (
	"context"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// The directions of a message.
const (
	toAgent   = "to_agent"
	fromAgent = "from_agent"
)

// announceFate has a gateway's transaction end with an event, if the fate is a bad one.
func (tx *MailTx) announceFate(l Letter, direction string, fate holdfast.Fate) {
	e := holdfast.Event{Type: holdfast.MessageFailed, Time: tx.now, Reason: holdfast.Reason(fate), Message: l.ID, Direction: direction, Topic: l.Topic}
	switch fate {
	case holdfast.Expired:
		e.Type, e.Reason = holdfast.MessageExpired, ""
	case holdfast.Failed, holdfast.Interrupted:
	default:
		return
	}
	if account, known := tx.Account(l.Agent); known && tx.mail.hasAgents {
		e.Agent, e.Tenant = account.Name, account.Tenant
		tx.events = append(tx.events, e)
	}
}

// flushEvents takes turns with other agents' transactions until the commit, as
// flushNotices does.
func (tx *MailTx) flushEvents() {
	if len(tx.events) == 0 {
		return
	}
	if tx.mail.shared() {
		tx.submit(pipeline.Statement{Query: `SELECT pg_advisory_xact_lock($1, $2)`, Args: []any{lockSpace, noticeLock}})
	}
	if tx.wait(); tx.err == nil {
		tx.err = announce(context.Background(), tx.conn, tx.events...)
	}
}
