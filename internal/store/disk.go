package store

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"path/filepath"
	"sync/atomic"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
)

// SQLite needs space even to delete, so a database that filled its disk could
// never drain. Three things prevent that: messages are refused while there is
// still headroom, the log is kept short when space is tight, and a [reserve] is
// drawn on when some other program has taken the rest.
const (
	maxHeadroom = 4 << 20
	// On a small disk, the headroom and the reserve are each this fraction of it.
	smallDiskShare = 8
	// logRoom is what a transaction can count on in the log of a full disk. A
	// revocation takes a sixth of it.
	logRoom = 256 << 10
	// frameSize is a page in the log, with its header.
	frameSize = 4096 + 24
	// tightBytes is above what a transaction and a full log may need.
	tightBytes = 64 << 20
	// A disk with this much free is not looked at again for this long, since three
	// system calls are a good part of a small commit.
	ampleBytes = 1 << 30
	ampleFor   = 50 * time.Millisecond
	// spacePerCost allows for a letter's copy in the log, and for half-empty pages.
	spacePerCost = 3

	// keptFreePages stay in a file that has room, since they would soon be needed again.
	keptFreePages = 256
	// shrinkPages are given back in one transaction, whose log must fit in the headroom.
	shrinkPages = 32
)

// DiskFull returns the error for a disk with no room. The cause may be nil.
func DiskFull(cause error) error {
	return &holdfast.Error{Reason: holdfast.Quota, Detail: "the disk is full", Err: cause}
}

func isFull(err error) bool {
	return sqliteCode(err) == sqlite3.SQLITE_FULL || errno.Is(err, errno.DiskFull)
}

// typed gives a full disk its Reason.
func typed(err error) error {
	if isFull(err) && holdfast.ReasonOf(err) == "" {
		return DiskFull(err)
	}
	return err
}

// A disk looks after the space of one SQLite file. A nil disk has no limit.
type disk struct {
	path string
	// owned says that this process owns the directory.
	owned   bool
	ampleAt atomic.Int64 // when it was last found ample, in Unix nanoseconds
}

func (d *disk) isAmple() bool {
	age := time.Since(time.Unix(0, d.ampleAt.Load()))
	return age >= 0 && age < ampleFor
}

func (d *disk) logPath() string { return d.path + "-wal" }

// space returns the bytes that are free and in all. A file system that will
// not say is taken to be roomy, and left to refuse writes by itself.
func (d *disk) space() (free, total int64) {
	free, total, err := diskSpace(filepath.Dir(d.path))
	if err != nil || total == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	return free, total
}

// isToBlame reports whether a failure came of a full disk, for which SQLite has
// several words.
func (d *disk) isToBlame(err error) bool {
	if code := sqliteCode(err); code == sqlite3.SQLITE_IOERR || code == sqlite3.SQLITE_CANTOPEN {
		free, _ := d.space()
		return free < maxHeadroom
	}
	return isFull(err)
}

// room returns the cost of the letters that may be added. There is none until
// the reserve is in place.
func (d *disk) room() int64 {
	if d == nil {
		return math.MaxInt64
	}
	if d.isAmple() {
		return ampleBytes / spacePerCost
	}
	free, total := d.space()
	missing := d.reserve().missing(total)
	if free >= ampleBytes && missing == 0 {
		d.ampleAt.Store(time.Now().UnixNano())
	}
	return max(free-missing-min(maxHeadroom, total/smallDiskShare), 0) / spacePerCost
}

// logNeeded precedes a transaction. It returns the size that the log must be given
// in advance, or 0 if the disk has room. A log is overwritten in place, so what it
// has been given, no other program can take.
func (d *disk) logNeeded(ctx context.Context, db *DB) int64 {
	if d.room() > 0 {
		return 0
	}
	frames, err := d.checkpoint(ctx, db, "PASSIVE")
	if err != nil || frames < 0 {
		return fileSize(d.logPath()) + logRoom
	}
	return frames*frameSize + logRoom
}

// growLog needs the write lock, so that nobody else is writing at the log's end.
// SQLite takes zeros there for frames that are not valid.
func (d *disk) growLog(size int64) {
	if size > 0 { // the transaction may fit even if this fails
		_ = d.reserve().borrow(0, func() error { return appendZeros(d.logPath(), size-fileSize(d.logPath())) })
	}
}

// settle follows every transaction.
func (d *disk) settle(outcome error) {
	switch {
	case d == nil:
	case isFull(outcome): // it needed more than logRoom, and may be tried again
		d.ampleAt.Store(0)
		d.reserve().lend(fileSize(d.reserve().path())/2, 2*logRoom)
	case outcome == nil && !d.isAmple():
		d.reserve().refill()
	}
}

// tend follows a transaction on messages. Its own failures show in the next one.
func (d *disk) tend(ctx context.Context, db *DB, outcome error) {
	if d == nil {
		return
	}
	if isFull(outcome) {
		d.ampleAt.Store(0)
	} else if d.isAmple() {
		return
	} else if free, _ := d.space(); free >= tightBytes {
		return
	}
	d.syncLog(ctx, db)
	_ = d.shrink(ctx, db, 0)
}

// syncLog moves the log into the file. After a crash that also syncs a commit
// which the dead process had written but not synced, and which would otherwise
// be acknowledged as a duplicate with no sync at all.
func (d *disk) syncLog(ctx context.Context, db *DB) {
	if d == nil {
		return
	}
	mode := "RESTART"
	if fileSize(d.logPath()) > 2*logRoom {
		mode = "TRUNCATE"
	}
	_, _ = d.checkpoint(ctx, db, mode) // a log that stays loses nothing
}

// checkpoint returns how many frames the log has, or -1 if that is not known. It
// leaves enough of the reserve for one more transaction.
func (d *disk) checkpoint(ctx context.Context, db *DB, mode string) (frames int64, err error) {
	err = d.reserve().borrow(logRoom, func() error {
		var busy, moved int64
		return db.QueryRowContext(ctx, `PRAGMA wal_checkpoint(`+mode+`)`).Scan(&busy, &frames, &moved)
	})
	return frames, err
}

// shrink gives back all but keep of the free pages.
func (d *disk) shrink(ctx context.Context, db *DB, keep int) error {
	if d == nil {
		return nil
	}
	for last := math.MaxInt; ; {
		var pages int
		if err := db.QueryRowContext(ctx, `PRAGMA freelist_count`).Scan(&pages); err != nil || pages <= keep || pages >= last {
			return err
		}
		last = pages
		free, _ := d.space()
		step := shrinkPages
		if free >= tightBytes {
			step *= 32
		}
		err := db.Write(ctx, func(tx *sql.Tx) error {
			// The statement frees a page for each row that is read from it.
			rows, err := tx.QueryContext(ctx, fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, min(step, pages-keep)))
			if err != nil {
				return err
			}
			return visitRows(rows, func(scanner) error { return nil })
		})
		if err != nil {
			return err
		}
		if free < tightBytes {
			d.syncLog(ctx, db)
		}
	}
}
