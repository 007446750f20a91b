package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"
)

// FindKey returns the ID of the message that was sent on l's queue with l's key,
// or "", and whether that message is known to have had other content.
func (tx *MailTx) FindKey(l Letter) (id string, differs bool) {
	if l.Key == "" {
		return "", false
	}
	var first []byte
	tx.query(into(&id, &first), `SELECT id, digest FROM outbox_keys WHERE agent = $1 AND topic = $2 AND name = $3`, l.Agent, l.Topic, l.Key)
	if id != "" && first == nil {
		first = tx.queuedDigest(id)
	}
	return id, first != nil && !bytes.Equal(first, l.digest())
}

// queuedDigest returns nil if the message has left the outbox.
func (tx *MailTx) queuedDigest(id string) (digest []byte) {
	tx.query(func(row scanner) (err error) {
		var l Letter
		var headers []byte
		if err := row.Scan(&headers, &l.Body); err != nil {
			return err
		}
		l.Headers, err = decodeHeaders(headers)
		digest = l.digest()
		return err
	}, `SELECT headers, body FROM outbox WHERE id = $1`, id)
	return digest
}

// digest covers the headers and the body. It is stored, so it must never change.
// It leaves out the TTL, which a sender with a deadline shortens at each try.
func (l Letter) digest() []byte {
	h := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		fmt.Fprintf(h, "%d:%s%d:%s", len(name), name, len(l.Headers[name]), l.Headers[name])
	}
	fmt.Fprint(h, ";")
	h.Write(l.Body)
	return h.Sum(nil)
}

// Keys returns how many keys are remembered for a peer.
func (tx *MailTx) Keys(agent string) int64 { return tx.peer(agent).keys }

func (tx *MailTx) addKey(l Letter) {
	tx.peer(l.Agent).keys++
	tx.insert(`INSERT INTO outbox_keys (agent, topic, name, id, created_at, digest)`,
		l.Agent, l.Topic, l.Key, l.ID, tx.now.UnixMilli(), l.digest())
}

// forgetKeys returns how many it deleted. A key stays while its message is queued.
func (tx *MailTx) forgetKeys(before time.Time, limit int) (deleted int) {
	tallied := map[string]int64{}
	tx.query(func(row scanner) error {
		var agent string
		var digest []byte
		err := row.Scan(&agent, &digest)
		if deleted++; digest != nil {
			tallied[agent]++
		}
		return err
	}, `
		DELETE FROM outbox_keys WHERE (agent, topic, name) IN (
			SELECT agent, topic, name FROM outbox_keys AS k
			WHERE created_at < $1 AND NOT EXISTS (SELECT 1 FROM outbox WHERE id = k.id) LIMIT $2)
		RETURNING agent, digest`, before.UnixMilli(), limit)
	for agent, n := range tallied {
		tx.peer(agent).keys -= n
	}
	return deleted
}
