//go:build !windows

package cluster

import "syscall"

// errRefused shows that nothing listens at an address.
const errRefused = syscall.ECONNREFUSED
