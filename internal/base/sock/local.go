package sock

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast/internal/base/errno"
)

// UnixPath returns the path in an address of the form unix:PATH or /PATH. An address
// such as unix:80 is a host and a port.
func UnixPath(addr string) (path string, ok bool) {
	if path, ok = strings.CutPrefix(addr, "unix:"); ok {
		return path, path == "" || strings.Trim(path, "0123456789") != ""
	}
	return addr, strings.HasPrefix(addr, "/")
}

// CheckUnixPath fails for a path that no socket file can have, or that was surely
// meant otherwise.
func CheckUnixPath(path string) error {
	switch most := len(syscall.RawSockaddrUnix{}.Path) - 1; {
	case path == "" || strings.ContainsRune(path, 0):
		return fmt.Errorf("%q is not the path of a socket, such as /run/app.sock", path)
	case path[0] == '@':
		return fmt.Errorf("%q is an abstract socket, which no permissions guard; give a file's path", path)
	case path[0] == '~' || path[0] == '$':
		return fmt.Errorf("%q is not expanded here; give the socket's full path", path)
	case len(path) > most:
		return fmt.Errorf("the path of a socket can have %d bytes, and %q has %d", most, path, len(path))
	}
	return nil
}

// ListenLocal is like [Listen], but also takes a Unix socket's address. That socket is
// for this user alone, and for the group too if its directory has the setgid bit.
// It replaces a socket on which nobody listens, and no other file.
func ListenLocal(ctx context.Context, addr string) (net.Listener, error) {
	path, ok := UnixPath(addr)
	if !ok {
		return Listen(ctx, addr)
	}
	mode, err := checkUnixListen(path)
	if err != nil {
		return nil, err
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	ln, err := (&net.ListenConfig{Control: bindPrivately}).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		ln.Close()
		return nil, err
	}
	return RemoveOnClose(ln.(*net.UnixListener), path), nil
}

// RemoveOnClose has the file that is now at path removed when ln is closed.
func RemoveOnClose(ln *net.UnixListener, path string) net.Listener {
	file, _ := os.Lstat(path) // nil is the same as no other
	ln.SetUnlinkOnClose(false)
	return unixListener{ln, sync.OnceFunc(func() {
		if now, err := os.Lstat(path); err == nil && os.SameFile(file, now) {
			os.Remove(path)
		}
	})}
}

// checkUnixListen returns the mode that a socket at path should have, if one can be there.
func checkUnixListen(path string) (fs.FileMode, error) {
	if file, err := os.Lstat(path); err == nil && file.Mode().Type() != fs.ModeSocket {
		return 0, fmt.Errorf("listen on %s: something that is not a socket is there", path)
	}
	dir, err := os.Stat(filepath.Dir(path))
	switch {
	case err != nil:
		return 0, fmt.Errorf("listen on %s: %w", path, err)
	case dir.Mode()&fs.ModeSetgid != 0:
		return 0o660, nil
	}
	return 0o600, nil
}

// removeStale leaves whatever it is not sure of, for the bind to fail on.
func removeStale(ctx context.Context, path string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case err == nil:
		conn.Close()
		return fmt.Errorf("listen on %s: another program is listening there", path)
	case errno.Is(err, errno.Refused):
		return os.Remove(path)
	}
	return nil
}

// A unixListener removes its file, unless another has taken its place.
type unixListener struct {
	*net.UnixListener
	remove func()
}

func (ln unixListener) Close() error {
	ln.remove()
	return ln.UnixListener.Close()
}
