//go:build unix

package statedir

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrInUse
		}
		return nil, &os.PathError{Op: "flock", Path: path, Err: err}
	}
	return flocked{f}, nil
}

type flocked struct{ f *os.File }

// File returns the open file that has the lock, as does every copy of its descriptor.
func (l flocked) File() *os.File { return l.f }

// Close unlocks first, because a child between fork and exec shares the
// descriptor and would keep the lock a moment longer.
func (l flocked) Close() error {
	return errors.Join(unix.Flock(int(l.f.Fd()), unix.LOCK_UN), l.f.Close())
}
