// Package installation is a gateway's state directory: its CA, and the
// database of its agents, tokens and edges. The gateway and the commands that
// administer it may all have it open at once.
//
// A refusal is a [holdfast.Error] whose Detail may be sent to the agent. Any
// other error is a fault on this side, and says nothing about the agent.
package installation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/base/statedir"
	"github.com/holdfast/holdfast/internal/identity/enrolment"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/store"
)

// The directory's files.
const (
	caKeyFile    = "ca.key"
	caCertFile   = "ca.crt"
	databaseFile = "gateway.db"
)

// The settings in the database.
const (
	nameSetting   = "name"
	originSetting = "origin"
)

var (
	// ErrInitialised is why [Init] refuses a directory that it has set up before.
	ErrInitialised = errors.New("already initialised")
	// ErrNotInitialised is why [Open] refuses a directory that [Init] could set up.
	ErrNotInitialised = errors.New("not initialised")
)

// Settings are fixed by [Init].
type Settings struct {
	// Name is the public HOST:PORT that agents dial.
	Name string
	// Origin, which may be empty, is the HOST:PORT at which edges reach the
	// gateway. It must never be shown to an agent.
	Origin string
	// Database is the URL of a vacant PostgreSQL database, or empty for SQLite.
	// It is kept in the directory, and not among the other settings.
	Database string
}

func (s Settings) normalised() (_ Settings, err error) {
	if s.Name, err = names.HostPort(s.Name); err != nil {
		return s, fmt.Errorf("public name: %w", err)
	}
	if s.Origin != "" {
		if s.Origin, err = names.HostPort(s.Origin); err != nil {
			return s, fmt.Errorf("origin: %w", err)
		}
	}
	return s, nil
}

// Installation is an open state directory. It is safe for concurrent use.
type Installation struct {
	dir        string
	lock       io.Closer // nil unless it came from Own
	db         *store.Gateway
	settings   Settings
	host, port string // of settings.Name
	// ca is the first CA, from the directory's files. Its key seals the others',
	// and goes on doing so after it is retired.
	ca        *pki.CA
	authority atomic.Pointer[authority]

	adminToken sync.Mutex // keeps two callers from each making one
}

// Init sets up dir, creating it if need be, and opens it. Storing the settings
// is its last step, so an Init that was interrupted can simply be run again. It
// never replaces a CA key that it finds.
func Init(ctx context.Context, dir string, settings Settings) (*Installation, error) {
	settings, err := settings.normalised()
	if err != nil {
		return nil, err
	}
	// Look before locking, so that a directory in use is left untouched and
	// refused for what it is.
	if err := checkVacant(ctx, dir); err != nil {
		return nil, err
	}
	if settings.Database != "" {
		db, err := openVacant(ctx, settings.Database)
		if err != nil {
			return nil, err
		}
		db.Close()
	}
	lock, err := statedir.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := checkVacant(ctx, dir); err != nil {
		return nil, err
	}
	if err := create(ctx, dir, settings); err != nil {
		return nil, fmt.Errorf("initialise %s: %w", dir, err)
	}
	return Open(ctx, dir)
}

func checkVacant(ctx context.Context, dir string) error {
	db, settings, err := openDatabase(ctx, dir)
	if errors.Is(err, ErrNotInitialised) {
		return nil
	}
	if err != nil {
		return err
	}
	db.Close()
	return fmt.Errorf("%s is %w, for %s", dir, ErrInitialised, settings.Name)
}

// Serves reports whether dir is set up for the public name.
func Serves(ctx context.Context, dir, name string) bool {
	db, settings, err := openDatabase(ctx, dir)
	if err != nil {
		return false
	}
	defer db.Close()
	name, err = names.HostPort(name)
	return err == nil && name == settings.Name
}

func create(ctx context.Context, dir string, settings Settings) error {
	key, err := pki.LoadOrCreateKey(filepath.Join(dir, caKeyFile))
	if err != nil {
		return err
	}
	ca, err := pki.NewCA(key)
	if err != nil {
		return err
	}
	if err := ca.WriteCertificate(filepath.Join(dir, caCertFile)); err != nil {
		return err
	}
	if err := chooseDatabase(dir, settings.Database); err != nil {
		return err
	}
	db, err := openStore(ctx, dir)
	if err != nil {
		return err
	}
	if err = db.Own(ctx); err == nil {
		err = db.Establish(ctx, map[string]string{nameSetting: settings.Name, originSetting: settings.Origin})
	}
	return errors.Join(err, db.Close())
}

// Own opens a directory that [Init] has set up, holds its lock until Close, and
// migrates its database. It fails with [statedir.ErrInUse] if it has an owner.
func Own(ctx context.Context, dir string) (*Installation, error) {
	return OwnOn(ctx, dir, statedir.Lock, nil)
}

// OwnOn is like [Own], but calls take for the lock. Open, unless it is nil, takes the
// place of opening the directory's database.
func OwnOn(ctx context.Context, dir string, take func(dir string) (io.Closer, error), open func(context.Context) (*store.Gateway, error)) (_ *Installation, err error) {
	if open == nil {
		if err := checkLayout(dir); err != nil {
			return nil, err
		}
		open = func(ctx context.Context) (*store.Gateway, error) { return openStore(ctx, dir) }
	}
	lock, err := take(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			lock.Close()
		}
	}()
	db, err := open(ctx)
	if err != nil {
		return nil, err
	}
	in, err := load(ctx, dir, db, func(in *Installation) error {
		if err := in.db.Own(ctx); err != nil {
			return err
		}
		return in.bindKeys(ctx)
	})
	if err != nil {
		return nil, err
	}
	in.lock = lock
	return in, nil
}

// Open opens a directory for a command that changes it, whether or not a gateway
// is running. It takes the lock only to migrate the database of an older release,
// and fails with [store.ErrOutdated] if a gateway is running on that.
func Open(ctx context.Context, dir string) (*Installation, error) {
	db, _, err := openDatabase(ctx, dir)
	if err != nil {
		return nil, err
	}
	return load(ctx, dir, db, func(in *Installation) error {
		if err := in.db.Upgrade(ctx, dir); err != nil {
			return err
		}
		return in.bindKeys(ctx)
	})
}

// Read opens a directory for a command that only reads. It takes no lock, and
// leaves the database of an older release as it is.
func Read(ctx context.Context, dir string) (*Installation, error) {
	db, _, err := openDatabase(ctx, dir)
	if err != nil {
		return nil, err
	}
	return load(ctx, dir, db, func(in *Installation) error {
		view, err := in.db.View(ctx)
		if err == nil {
			in.db = view
		}
		return err
	})
}

// OpenOn is like [Open], but takes over db in place of the directory's database.
func OpenOn(ctx context.Context, dir string, db *store.Gateway) (*Installation, error) {
	return load(ctx, dir, db, func(*Installation) error { return nil })
}

// load takes db over. Prepare gives it today's format, once it is known to belong
// to the directory.
func load(ctx context.Context, dir string, db *store.Gateway, prepare func(*Installation) error) (*Installation, error) {
	in := &Installation{dir: dir, db: db}
	err := in.identify(ctx)
	if err == nil {
		err = prepare(in)
	}
	if err == nil {
		err = in.Reload(ctx)
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// identify reads the settings and the first CA, which all formats have alike.
func (in *Installation) identify(ctx context.Context) (err error) {
	if in.settings, err = readSettings(ctx, in.dir, in.db); err != nil {
		return err
	}
	if in.host, in.port, err = net.SplitHostPort(in.settings.Name); err != nil {
		return err
	}
	if err := in.loadCA(); err != nil {
		return err
	}
	return in.checkKeys(ctx)
}

func (in *Installation) loadCA() (err error) {
	if in.ca, err = pki.LoadCA(filepath.Join(in.dir, caCertFile), filepath.Join(in.dir, caKeyFile)); err != nil {
		return fmt.Errorf("load the gateway's identity: %w", err)
	}
	return nil
}

// openDatabase opens the database of an initialised directory as it is, and
// creates nothing in any other.
func openDatabase(ctx context.Context, dir string) (*store.Gateway, Settings, error) {
	if err := checkLayout(dir); err != nil {
		return nil, Settings{}, err
	}
	if err := statedir.Protect(dir); err != nil {
		return nil, Settings{}, err
	}
	db, err := openStore(ctx, dir)
	if err != nil {
		return nil, Settings{}, err
	}
	settings, err := readSettings(ctx, dir, db)
	if err != nil {
		db.Close()
		return nil, Settings{}, err
	}
	return db, settings, nil
}

func readSettings(ctx context.Context, dir string, db *store.Gateway) (Settings, error) {
	values, err := db.Settings(ctx)
	if err == nil && values[nameSetting] == "" {
		err = fmt.Errorf("%s is %w: setting it up was interrupted", dir, ErrNotInitialised)
	}
	return Settings{Name: values[nameSetting], Origin: values[originSetting]}, err
}

// checkLayout explains why dir has no gateway's database, if it has none.
func checkLayout(dir string) error {
	if dir == "" {
		return fault.Invalid("no state directory was given")
	}
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is %w: there is no such directory", dir, ErrNotInitialised)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory", dir)
	case isShared(dir):
		return nil
	}
	if _, err := os.Stat(filepath.Join(dir, databaseFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range []string{enrolment.KeyFile, enrolment.RecordFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s is an agent's state directory, not a gateway's", dir)
		}
	}
	return fmt.Errorf("%s is %w: it holds no %s", dir, ErrNotInitialised, databaseFile)
}

// Close closes the database, and gives up the lock of [Own].
func (in *Installation) Close() error {
	err := in.db.Close()
	if in.lock != nil {
		err = errors.Join(err, in.lock.Close())
	}
	return err
}

// Name returns the public HOST:PORT.
func (in *Installation) Name() string { return in.settings.Name }

// Host returns the host of the public name.
func (in *Installation) Host() string { return in.host }

// Port returns the port of the public name, which all routes share.
func (in *Installation) Port() string { return in.port }

// Origin returns [Settings.Origin].
func (in *Installation) Origin() string { return in.settings.Origin }

// Store returns the database, which stays open until Close.
func (in *Installation) Store() *store.Gateway { return in.db }
