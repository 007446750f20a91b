package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Exec replaces a process that is frozen, and whose daemon has stopped. It returns nil
// if the daemon has been told to stop meanwhile: the process must then exit, which resets
// the streams. It calls releaseSignals last, after which SIGINT and SIGTERM must have ended
// the process's context or be fatal. After a failure, [Process.Recover] is next.
func (p *Process) Exec(releaseSignals func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saveAttachments()
	for _, socket := range p.sockets {
		if err := p.passOn(socket); err != nil {
			return fmt.Errorf("pass a socket on: %w", err)
		}
	}
	fd, err := unix.MemfdCreate("holdfast-snapshot", 0)
	if err != nil {
		return fmt.Errorf("make room for the snapshot: %w", err)
	}
	file := os.NewFile(uintptr(fd), "snapshot")
	defer file.Close()
	if err := p.next.write(file); err != nil {
		return fmt.Errorf("write the snapshot: %w", err)
	}
	releaseSignals() // one that is caught from here on would be lost
	if p.ctx.Err() != nil {
		return nil
	}
	signal.Ignore(syscall.SIGHUP) // which lasts until the successor listens for it
	err = syscall.Exec(string(p.next.Executable), os.Args, append(p.environ, snapshotVariable+"="+strconv.Itoa(fd)))
	runtime.KeepAlive(p.sockets)
	return fmt.Errorf("run %s: %w", p.next.Executable, err)
}

// Recover makes this process its own successor, after Exec has failed for a cause. The
// daemon must be run again with the settings that it had, until ctx ends.
func (p *Process) Recover(ctx context.Context, cause error) (*Process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := newProcess(ctx, p.dir, p.environ)
	next.past, next.next.Executable, next.failure = p.next, p.next.Executable, cause
	for _, socket := range p.sockets {
		file, err := takeBack(socket)
		if err != nil {
			return nil, fmt.Errorf("%w; then take a socket back: %w", cause, err)
		}
		next.files = append(next.files, file)
	}
	p.next, p.sockets = snapshot{}, nil
	return next, nil
}

// takeBack returns a copy of a socket or a file, and closes it. A listener is left to the
// garbage collector, since closing one may remove its path.
func takeBack(socket syscall.Conn) (file *os.File, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	failure := raw.Control(func(fd uintptr) {
		syscall.CloseOnExec(int(fd))
		var copied int
		if copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			file = os.NewFile(uintptr(copied), "inherited socket")
		}
	})
	if conn, ok := socket.(io.ReadCloser); ok {
		conn.Close()
	}
	return file, errors.Join(failure, err)
}

func (p *Process) passOn(socket syscall.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(fd uintptr) {
		p.next.Descriptors = append(p.next.Descriptors, int(fd))
		_, err = unix.FcntlInt(fd, unix.F_SETFD, 0)
	})
	return errors.Join(failure, err)
}

// inherit reads the predecessor's snapshot, if there is one, and destroys it.
func (p *Process) inherit() error {
	text, ok := os.LookupEnv(snapshotVariable)
	if !ok {
		return nil
	}
	fd, err := strconv.Atoi(text)
	if err := errors.Join(err, os.Unsetenv(snapshotVariable)); err != nil {
		return err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil {
		return fmt.Errorf("%s names no snapshot; unset it", snapshotVariable)
	}
	file := os.NewFile(uintptr(fd), "snapshot")
	defer file.Close()
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := p.past.read(file); err != nil {
		return err
	}
	for _, fd := range p.past.Descriptors {
		syscall.CloseOnExec(fd)
		p.files = append(p.files, os.NewFile(uintptr(fd), "inherited socket"))
	}
	return nil
}
