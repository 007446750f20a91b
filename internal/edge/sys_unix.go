//go:build unix

package edge

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"
)

// shortage says what this host has run out of, if that is what err means.
func shortage(err error) refusal {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
		return refusedDescriptors
	case unix.EADDRNOTAVAIL, unix.EADDRINUSE:
		return refusedPorts
	}
	return 0
}

func openFileLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
