package installation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/base/atomicfile"
	"github.com/holdfast/holdfast/internal/base/statedir"
	"github.com/holdfast/holdfast/internal/store"
)

// ErrUnlogged comes with a backup that is whole, as when the gateway's disk is full.
var ErrUnlogged = errors.New("the backup is whole, but the audit log has no entry for it")

// Backup is [Installation.Backup] for the directory dir. The backup has the format
// that the database has, so the release that wrote that can restore it.
func Backup(ctx context.Context, dir, path string) error {
	return asIs(ctx, dir, func(in *Installation) error { return in.Backup(ctx, path) })
}

// BackupTo is like [Backup], but writes to w. The database is first copied to the
// system's directory for temporary files.
func BackupTo(ctx context.Context, dir string, w io.Writer) error {
	return asIs(ctx, dir, func(in *Installation) error {
		work, err := os.MkdirTemp("", "holdfast-backup")
		if err != nil {
			return err
		}
		defer os.RemoveAll(work)
		return in.backup(ctx, work, "to a stream", func(fill func(io.Writer) error) error { return fill(w) })
	})
}

// asIs opens the installation in dir for use, without migrating it.
func asIs(ctx context.Context, dir string, use func(*Installation) error) error {
	db, _, err := openDatabase(ctx, dir)
	if err != nil {
		return err
	}
	in := &Installation{dir: dir, db: db}
	defer in.Close()
	if err := in.identify(ctx); err != nil {
		return err
	}
	return use(in)
}

// Backup writes the installation as it is at one moment to the file at path,
// while gateways go on. It replaces an earlier backup there, in one step, and no
// other kind of file.
func (in *Installation) Backup(ctx context.Context, path string) error {
	if err := checkReplaceable(path); err != nil {
		return err
	}
	// The copy goes beside the backup, so that it cannot fill the gateway's disk.
	work, err := os.MkdirTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer os.RemoveAll(work)
	return in.backup(ctx, work, fmt.Sprintf("to %q", path), func(fill func(io.Writer) error) error { return atomicfile.Fill(path, fill) })
}

// backup copies the database to the directory work, has deliver write the archive,
// and then records detail in the audit log.
func (in *Installation) backup(ctx context.Context, work, detail string, deliver func(fill func(io.Writer) error) error) error {
	taken, snapshot := time.Now(), filepath.Join(work, databaseFile)
	if err := in.db.Snapshot(ctx, snapshot); err != nil {
		return err
	}

	optional, _ := backupFiles()
	paths := []string{filepath.Join(in.dir, caKeyFile), filepath.Join(in.dir, caCertFile), snapshot}
	for _, name := range optional {
		if _, err := os.Stat(filepath.Join(in.dir, name)); !errors.Is(err, fs.ErrNotExist) {
			paths = append(paths, filepath.Join(in.dir, name))
		}
	}
	if err := deliver(func(w io.Writer) error { return pack(ctx, w, taken, paths) }); err != nil {
		return err
	}
	if err := in.db.Audit(ctx, store.Event{Action: store.BackupTaken, Detail: detail}); err != nil {
		return fmt.Errorf("%w: %w", ErrUnlogged, err)
	}
	return nil
}

func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = openArchive(file); errors.Is(err, errNotBackup) {
		return fmt.Errorf("%s exists and is not a backup, so it is left alone", path)
	}
	return err
}

// Restored describes a restore.
type Restored struct {
	Taken  time.Time // when the backup was
	Tokens int64     // unused ones, now cancelled
	// Later counts the history's entries since the backup, and Missing those that it
	// lacks. Repeated says what was done again.
	Later, Missing int64
	Repeated       []string
}

// Restore sets up dir, which must not be initialised, from the backup at path. It
// cancels the unused tokens, since any may have been spent or revoked, and repeats
// the later revocations in history, which may be empty. The result always uses
// SQLite. Nothing is put in place until all that is done.
func Restore(ctx context.Context, dir, path string, history History) (r Restored, err error) {
	file, err := os.Open(path)
	if err != nil {
		return r, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if err := checkUnused(dir); err != nil {
		return r, err
	}
	lock, err := statedir.Lock(dir)
	if err != nil {
		return r, err
	}
	defer lock.Close()
	if err := checkUnused(dir); err != nil {
		return r, err
	}

	work := filepath.Join(dir, "restoring")
	if err := os.RemoveAll(work); err != nil { // an interrupted restore left it
		return r, err
	}
	if err := os.Mkdir(work, 0o700); err != nil {
		return r, err
	}
	defer os.RemoveAll(work)
	if r.Taken, err = unpack(file, work); err == nil {
		err = r.prepare(ctx, work, history)
	}
	if err != nil {
		return r, fmt.Errorf("restore %s: %w", path, err)
	}
	return r, moveIn(work, dir)
}

// checkUnused goes by files alone, since a database in dir may be the broken one
// that the backup is to replace.
func checkUnused(dir string) error {
	if err := checkLayout(dir); err == nil {
		return fmt.Errorf("%s is %w", dir, ErrInitialised)
	} else if !errors.Is(err, ErrNotInitialised) {
		return err
	}
	return nil
}

// prepare checks the unpacked backup in dir, and makes it safe to use.
func (r *Restored) prepare(ctx context.Context, dir string, history History) (err error) {
	in, err := Open(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, in.Close()) }()
	if err := in.db.CheckIntegrity(ctx); err != nil {
		return err
	}
	if history, r.Missing, err = history.since(ctx, in.db); err != nil {
		return err
	}
	r.Later = int64(len(history))
	restored := store.Event{Action: store.BackupRestored, Detail: "taken at " + r.Taken.UTC().Format(time.RFC3339)}
	if err := in.db.RenumberFeed(ctx, restored.Detail); err != nil {
		return err
	}
	if r.Tokens, err = in.db.CancelTokens(ctx, time.Now(), restored); err != nil {
		return err
	}
	// A backup may be from before its admin token was stored as a key.
	if token, err := readAdminToken(dir); err == nil {
		if err := in.registerAdminToken(ctx, token); err != nil && !errors.Is(err, errKeyRevoked) {
			return err
		}
	}
	for _, e := range history.withLastRetirement() {
		done, err := in.repeat(ctx, e)
		if err != nil {
			return fmt.Errorf("repeat entry %d of the audit log: %w", e.Serial, err)
		}
		if done != "" {
			r.Repeated = append(r.Repeated, done)
		}
	}
	if len(r.Repeated) > 0 {
		return in.db.Scrub(ctx)
	}
	return nil
}

// moveIn can be repeated after an interruption. It never replaces a CA key.
func moveIn(from, dir string) error {
	if old, err := os.ReadFile(filepath.Join(dir, caKeyFile)); err == nil {
		if key, err := os.ReadFile(filepath.Join(from, caKeyFile)); err != nil || !slices.Equal(old, key) {
			return fmt.Errorf("%s holds another installation's %s", dir, caKeyFile)
		}
	}
	// SQLite would apply the log of a database that was deleted to the new one.
	for _, suffix := range []string{"-wal", "-shm"} {
		if err := os.Remove(filepath.Join(dir, databaseFile+suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	optional, required := backupFiles()
	for _, name := range slices.Concat(optional, required) {
		err := atomicfile.Rename(filepath.Join(from, name), filepath.Join(dir, name))
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || slices.Contains(required, name)) {
			return err
		}
	}
	return nil
}
