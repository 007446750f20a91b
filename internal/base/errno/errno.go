// Package errno says what a system's error numbers mean.
//
// Package syscall has names such as ECONNRESET on Windows too, but their values are
// invented, and no call ever returns one. So code that is built for Windows asks here.
package errno

import (
	"errors"
	"net"
	"slices"
	"syscall"
)

// A Condition is a cause of failure, for which each system has its own numbers.
// One number may stand for several.
type Condition int

// The conditions that Holdfast tells apart.
const (
	Refused     Condition = iota // nothing listens at the address
	Reset                        // the peer aborted the connection
	BrokenPipe                   // a write found that the reader had left in good order
	TimedOut                     // the system gave up on a peer that did not answer
	NoRoute                      // there is no route, source address or protocol for the address
	NoPort                       // there may be no source port left
	Exhausted                    // descriptors or buffers have run out
	AcceptLost                   // a connection failed before it was accepted, and the listener is sound
	BacklogFull                  // a Unix socket's server has yet to accept earlier clients
	NoServer                     // nobody serves the path of a Unix socket
	Denied                       // the user lacks the right
	DiskFull                     // the disk, or the user's share of it, is full

	conditions
)

// Is reports whether err holds an error number that means one of the conditions.
func Is(err error, among ...Condition) bool {
	number, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.ContainsFunc(among, func(c Condition) bool { return slices.Contains(numbers[c], number) })
}

// Timeout reports whether a deadline has passed or the system has given up waiting.
// [net.Error] alone misses the latter on Windows.
func Timeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || Is(err, TimedOut)
}
