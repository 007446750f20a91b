package store

import (
	"math"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store/postgres"
	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestMailFromBeforeIdentitiesStaysWhole(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	database := value(postgres.Parse(rig.StartPostgres(t).NewDatabase()))
	shared, file := value(OpenSharedAsIs(ctx, database.Pool())), value(OpenGatewayAsIs(ctx, filepath.Join(t.TempDir(), "x.db")))
	for _, g := range []*Gateway{shared, file} {
		defer g.Close()
		ok(t, g.migrateTo(ctx, migrations, GatewaySchema, 4))
		const enrol = `INSERT INTO agents (name, tenant, enrolment, generation, pinned_key, enrolled_at, revoked_at) VALUES `
		for _, statement := range []string{
			enrol + `('live', 'acme', 'e1', 1, 'k1', 1, NULL), ('gone', 'acme', 'e2', 1, 'k2', 1, 2)`,
			`INSERT INTO mail_peers (agent, last_seq, last_report, inbox_bytes) VALUES ('live', 1, 0, 256), ('gone', 2, 7, 512)`,
			`INSERT INTO inbox_lanes (topic, agent, messages, bytes) VALUES ('t', 'live', 1, 256), ('t', 'gone', 2, 512)`,
			`INSERT INTO inbox (agent, topic, seq, id, size, received_at, running) VALUES
				('live', 't', 1, 'a', 0, 1, 0), ('gone', 't', 1, 'b', 0, 1, 3), ('gone', 't', 2, 'c', 0, 1, 0)`,
		} {
			ok(t, g.exec(ctx, statement))
		}
		ok(t, g.Migrate(ctx))

		m, identity := g.Mail(ctx), func(name string) string { return value(g.Agent(ctx, name)).Identity }
		same(t, "the live agent's", value(m.TotalsOf(ctx, identity("live"))), Totals{Waiting: 1})
		same(t, "the revoked agent's", value(m.TotalsOf(ctx, identity("gone"))), Totals{Dead: 2})
		same(t, "reports", value(m.Reports(ctx, identity("gone"), 9)), []Report{{8, "b", "", holdfast.Interrupted, Result{}}, {9, "c", "", holdfast.Failed, Result{}}})
		same(t, "the TTL is unknown", value(m.DeadLetters(ctx, Letter{}, 9))[0].UnknownTTL, false)
		same(t, "the tenant's use", value(m.TenantUse(ctx, "acme")).Bytes(), 3*Cost(0))
		if g.Shared() { // where an older gateway may still be running
			ok(t, g.exec(ctx, enrol+`('late', '', 'e3', 1, 'k3', 1, NULL)`))
			same(t, "the identity that it gives", identity("late"), "late")
			same(t, "the default quota", value(m.TenantUse(ctx, "acme")).Limit, SharedTenantQuota)
		}
	}
}

func TestByDefaultATenantLeavesAsMuchDiskAsItTakes(t *testing.T) {
	for _, spaceForEachByte := range []float64{1, 1.3, 2} {
		const disk, letter = 1 << 30, 1 << 20
		free := int64(disk)
		for tenant := range 3 {
			var use TenantUse
			before := free
			for use.Limit = halfOfDisk(0, free); use.InboxRoom() >= letter; use.Limit = halfOfDisk(use.Bytes(), free) {
				use.Inbox += letter
				free -= int64(math.Ceil(letter * spaceForEachByte))
			}
			if taken := before - free; taken > free || taken < before/5 {
				t.Errorf("at %v, tenant %d took %d and left %d", spaceForEachByte, tenant, taken, free)
			}
		}
	}
}

func TestAFloodOfChangesDelaysAnotherTenantByLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mail := value(NewMemoryMail(t.Context()))
		defer mail.Close()
		quiet := func() time.Duration {
			began := time.Now()
			ok(t, mail.Commit(t.Context(), Change{Tenant: "globex", Apply: func(*MailTx) {}}))
			return time.Since(began)
		}
		quiet()
		var flood sync.WaitGroup
		defer flood.Wait()
		for range 200 {
			flood.Go(func() {
				for left := 100; left > 0; {
					_ = mail.Commit(t.Context(), Change{Tenant: "acme", Apply: func(tx *MailTx) { // it writes nothing that could fail
						for more := true; more; more = left > 0 && !tx.ShouldYield() {
							time.Sleep(100 * time.Microsecond)
							left--
						}
					}})
				}
			})
		}
		for range 100 {
			time.Sleep(7 * time.Millisecond)
			if took := quiet(); took > 3*minSlice {
				t.Fatalf("the quiet tenant's change took %v", took)
			}
		}
	})
}
