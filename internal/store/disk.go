package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/holdfast/holdfast"
)

// SQLite needs space even to delete, so a database that filled its disk could
// never drain. Three things prevent that: messages are refused while there is
// still headroom, the log is kept empty when space is tight, and a reserve file
// is given up when some other program has taken the rest.
const (
	maxHeadroom = 4 << 20
	// maxReserve covers a checkpoint of a full log, and some deletions after it.
	maxReserve = walLimit + 2<<20
	// On a small disk, the headroom and the reserve are each this fraction of it.
	smallDiskShare = 8
	// tightBytes is above what a transaction and a full log may need.
	tightBytes = 64 << 20
	// A disk with this much free is not looked at again for this long, since three
	// system calls are a good part of a small commit.
	ampleBytes = 1 << 30
	ampleFor   = 50 * time.Millisecond
	// spacePerCost allows for a letter's copy in the log, and for half-empty pages.
	spacePerCost = 3

	// sparePages stay in a file that has room, since they would soon be needed again.
	sparePages = 256
	// shrinkPages are given back in one transaction, whose log must fit in the headroom.
	shrinkPages = 32
)

// DiskFull returns the error for a disk with no room. The cause may be nil.
func DiskFull(cause error) error {
	return &holdfast.Error{Reason: holdfast.Quota, Detail: "the disk is full", Err: cause}
}

func isFull(err error) bool {
	return sqliteCode(err) == sqlite3.SQLITE_FULL || errors.Is(err, errNoSpace)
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
	path      string
	reserving sync.Mutex
	ampleAt   atomic.Int64 // when it was last found ample, in Unix nanoseconds
}

func (d *disk) isAmple() bool {
	age := time.Since(time.Unix(0, d.ampleAt.Load()))
	return age >= 0 && age < ampleFor
}

func (d *disk) reservePath() string { return d.path + "-reserve" }

// space returns the bytes that are free and in all. A file system that will
// not say is taken to be roomy, and left to refuse writes by itself.
func (d *disk) space() (free, total int64) {
	free, total, err := diskSpace(filepath.Dir(d.path))
	if err != nil || total == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	return free, total
}

// isToBlame reports whether a failure to open the file came of a full disk, for
// which SQLite has several words.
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
	d.reserving.Lock()
	defer d.reserving.Unlock()
	free, total := d.space()
	free -= min(maxHeadroom, total/smallDiskShare)
	if _, err := os.Stat(d.reservePath()); err != nil {
		size := min(maxReserve, total/smallDiskShare)
		if free -= size; free > 0 && fill(d.reservePath(), size) != nil {
			d.release()
		}
	} else if free >= ampleBytes {
		d.ampleAt.Store(time.Now().UnixNano())
	}
	return max(free, 0) / spacePerCost
}

func fill(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	for block := make([]byte, 64<<10); size > 0 && err == nil; size -= int64(len(block)) {
		_, err = f.Write(block)
	}
	return errors.Join(err, f.Close())
}

// release gives up the reserve, and reports whether there was one.
func (d *disk) release() bool { return os.Remove(d.reservePath()) == nil }

// tend follows every transaction. Its own failures show in the next one.
func (d *disk) tend(ctx context.Context, db *DB, outcome error) {
	if d == nil {
		return
	}
	if isFull(outcome) {
		d.ampleAt.Store(0)
		d.release()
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
	const checkpoint = `PRAGMA wal_checkpoint(TRUNCATE)`
	if _, err := db.ExecContext(ctx, checkpoint); isFull(err) && d.release() {
		_, _ = db.ExecContext(ctx, checkpoint) // a log that stays loses nothing
	}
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
