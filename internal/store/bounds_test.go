package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
)

func conformKeys(t *testing.T, open opener) {
	m := open().Mail(t.Context())
	letter := func(key, body string, headers map[string]string) Letter {
		return Letter{Queue: testQueue, ID: key, Key: key, Body: []byte(body), Headers: headers}
	}
	want := func(l Letter, differs bool) {
		t.Helper()
		update(t, m, func(tx *MailTx) {
			id, got := tx.FindKey(l)
			same(t, fmt.Sprint(l.Key, l.Headers, string(l.Body)), fmt.Sprint(id, got), fmt.Sprint(l.Key, differs))
		})
	}
	headers := map[string]string{"a": "bc"}
	update(t, m, func(tx *MailTx) {
		tx.Enqueue(letter("new", "one", headers))
		tx.Enqueue(letter("old", "one", headers))
		tx.exec(`UPDATE outbox_keys SET digest = NULL WHERE name = 'old'`) // as the first release left it
		tx.peer("a").keys--
	})
	for _, key := range []string{"new", "old"} {
		want(letter(key, "one", headers), false)
		want(letter(key, "two", headers), true)
		want(letter(key, "one", map[string]string{"ab": "c"}), true)
	}
	update(t, m, func(tx *MailTx) { tx.Dequeue(testQueue, 2) })
	want(letter("new", "one", headers), false)
	want(letter("new", "two", headers), true)
	want(letter("old", "one", headers), false)

	update(t, m, func(tx *MailTx) { same(t, "keys", tx.Keys("a"), 1) })
	update(t, m, func(tx *MailTx) { same(t, "forgotten", tx.Forget(time.Now().Add(time.Hour), 10), 2) })
	update(t, m, func(tx *MailTx) { same(t, "keys", tx.Keys("a"), 0) })
}

func conformMarks(t *testing.T, open opener) {
	m, limits := open().Mail(t.Context()), MarkLimits{Total: 6, PerTopic: 2, Idle: 24 * time.Hour}
	start := time.Now()
	// Each name is a topic and a writer.
	receive := func(after time.Duration, name string) (room bool) {
		update(t, m, func(tx *MailTx) {
			tx.now = start.Add(after)
			l := Letter{Queue: Queue{"a", name[:1]}, Writer: name[1:], Seq: 1, ID: name}
			if room = tx.RoomForMark(l, limits); room {
				tx.Receive(l)
			}
		})
		return room
	}
	marks := func() (names string) {
		ok(t, m.query(t.Context(), func(row scanner) error {
			var name string
			err := row.Scan(&name)
			names += name + " "
			return err
		}, `SELECT topic || writer FROM inbox_marks ORDER BY topic, writer`))
		return names
	}
	for _, name := range []string{"a1", "b1", "b2", "b3", "b4", "c1", "d1", "e1"} {
		same(t, "room for "+name, receive(0, name), true)
	}
	same(t, "marks after a topic's older ones went", marks(), "a1 b3 b4 c1 d1 e1 ")
	same(t, "room while all are recent", receive(time.Hour, "f1"), false)
	same(t, "room for a known writer", receive(time.Hour, "a1"), true)
	same(t, "room once they are idle", receive(48*time.Hour, "f1"), true)
	same(t, "marks after idle ones went", marks(), "a1 d1 e1 f1 ")
}

func conformDeadTTL(t *testing.T, open opener) {
	m := open().Mail(t.Context())
	update(t, m, func(tx *MailTx) {
		tx.Receive(Letter{Queue: testQueue, Writer: "w", Seq: 1, ID: "1", Expires: time.UnixMilli(5)})
		tx.Keep(tx.Incoming(testQueue, 0, 1, 100)[0], holdfast.Failed)
		same(t, "expired while dead", len(tx.ExpiredIncoming(10)), 0)
		dead, _ := tx.FindIncoming(t.Context(), "1", true)
		same(t, "expiry", dead.Expires.UnixMilli(), 5)
		tx.Revive(dead)
		same(t, "expired once revived", len(tx.ExpiredIncoming(10)), 1)
	})
}

func conformFailure(t *testing.T, open opener) {
	m, broken := open().Mail(t.Context()), errors.New("broken")
	_ = m.Commit(t.Context(), Change{Agent: "a", Apply: func(tx *MailTx) { tx.err = broken }})
	update(t, m, func(*MailTx) {})
	same(t, "failing until a write succeeds", errors.Is(m.Failure(), broken), true)
	update(t, m, (*MailTx).Probe)
	ok(t, m.Failure())
}
