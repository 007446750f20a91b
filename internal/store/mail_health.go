package store

import (
	"sync/atomic"
	"time"
)

// health is what recent writes have shown of a database.
type health struct {
	failure atomic.Pointer[error] // of the last commit that failed or wrote something
	refused atomic.Int64          // the cost of the last letter, if the disk had no room for it
}

func (h *health) noteCommit(wrote bool, err error) {
	if err != nil {
		h.failure.Store(new(typed(err)))
	} else if wrote {
		h.failure.Store(nil)
	}
}

// Failure returns why messages cannot be stored now, or nil. It does not wait
// for the database.
func (m *Mail) Failure() error {
	if err := m.health.failure.Load(); err != nil {
		return *err
	}
	if m.disk.room() < max(m.health.refused.Load(), Cost(0)) {
		return DiskFull(nil)
	}
	return nil
}

// NoRoomFor records that a letter of that cost was refused for want of disk.
// [Mail.Failure] says so until there is room for it, or another is stored.
func (m *Mail) NoRoomFor(cost int64) { m.health.refused.Store(cost) }

// noteStored follows the adding of l.
func (tx *MailTx) noteStored(l Letter) {
	tx.stored += Cost(l.Size)
	tx.mail.health.refused.Store(0)
}

// Probe writes something if the last write failed, so that an idle database too
// is seen to have recovered.
func (tx *MailTx) Probe() {
	if tx.mail.health.failure.Load() != nil {
		tx.SetSetting("probed_at", tx.now.UTC().Format(time.RFC3339Nano))
	}
}
