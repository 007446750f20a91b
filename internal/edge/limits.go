package edge

import (
	"net/netip"
	"os"
	"sync"

	"github.com/holdfast/holdfast/internal/base/errno"
)

// limits counts flows, in all and by source.
type limits struct {
	maxTotal, maxPerSource int

	mu       sync.Mutex
	total    int
	bySource map[[16]byte]int // at most one entry per flow
}

func newLimits(maxTotal, maxPerSource int) *limits {
	return &limits{maxTotal: maxTotal, maxPerSource: maxPerSource, bySource: map[[16]byte]int{}}
}

// acquire counts a new flow from client, unless it returns a refusal.
func (l *limits) acquire(client netip.Addr) refusal {
	source := sourceOf(client)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.total >= l.maxTotal:
		return refusedTotal
	case l.bySource[source] >= l.maxPerSource:
		return refusedSource
	}
	l.total++
	l.bySource[source]++
	return 0
}

func (l *limits) release(client netip.Addr) {
	source := sourceOf(client)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	if l.bySource[source]--; l.bySource[source] == 0 {
		delete(l.bySource, source)
	}
}

func (l *limits) open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

// sourceOf identifies the party behind an address. In IPv6 that is the /64,
// within which a host picks addresses freely.
func sourceOf(client netip.Addr) [16]byte {
	source := client.As16()
	if !client.Is4() {
		clear(source[8:])
	}
	return source
}

// flowsThatFit returns how many flows a limit on open files has room for, when
// some descriptors are kept back for pipes, health checks and the admin port.
func flowsThatFit(openFiles int) int {
	keptBack := min(512, openFiles/4)
	return (openFiles - keptBack) / 2
}

// shortage says what this host has run out of, if that is what err means.
func shortage(err error) refusal {
	switch {
	case errno.Is(err, errno.NoPort):
		return refusedPorts
	case errno.Is(err, errno.Exhausted):
		return refusedDescriptors
	}
	return 0
}

// A reservedFD is a descriptor to give up when there are no others. With it, a
// waiting client can be accepted and reset instead of being left to hang.
type reservedFD struct{ file *os.File }

// hold takes the reserved descriptor if need be. It returns false if the process
// has none left.
func (s *reservedFD) hold() bool {
	var err error
	if s.file == nil {
		s.file, err = os.Open(os.DevNull)
	}
	return shortage(err) != refusedDescriptors
}

// release frees the reserved descriptor, and reports whether it had one.
func (s *reservedFD) release() bool {
	if s.file == nil {
		return false
	}
	s.file.Close()
	s.file = nil
	return true
}
