package control

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// presenceName is a file beside the socket, since a directory cannot be locked here.
const presenceName = "presence.lock"

// announce makes [announced] true for dir until withdraw is called or the process ends.
func announce(dir string) (withdraw func()) {
	f, err := os.OpenFile(filepath.Join(dir, socketDir, presenceName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}
	}
	_ = lock(f, windows.LOCKFILE_EXCLUSIVE_LOCK) // it waits for a command that is looking, and only improves an error
	return func() { release(f) }
}

// announced reports whether a daemon is known to be running in dir.
func announced(dir string) bool {
	f, err := os.Open(filepath.Join(dir, socketDir, presenceName))
	if err != nil {
		return false
	}
	defer release(f)
	return errors.Is(lock(f, windows.LOCKFILE_FAIL_IMMEDIATELY), windows.ERROR_LOCK_VIOLATION)
}

func lock(f *os.File, flags uint32) error {
	return windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
}

// release unlocks first, because Windows may be slow to release the locks of a closed handle.
func release(f *os.File) {
	_ = windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, new(windows.Overlapped)) // it may hold none
	f.Close()
}
