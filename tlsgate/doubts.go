package tlsgate

import (
	"maps"
	"net/netip"
	"time"
)

const (
	// doubtFor spans the gaps between the connections of a quiet edge.
	doubtFor = 5 * time.Minute
	// maxDoubts is more than anyone has edges. Only a policy that takes headers
	// from everyone gets there.
	maxDoubts = 4096
)

// doubts remembers which sources have lately sent traffic without a header. Such
// a source passes on whatever its clients send, so a header from it may be
// theirs. When there are too many to remember, all are in doubt.
type doubts struct {
	until    map[netip.Addr]time.Time
	allUntil time.Time
}

func (d *doubts) has(source netip.Addr, now time.Time) bool {
	return now.Before(d.allUntil) || now.Before(d.until[source])
}

func (d *doubts) add(source netip.Addr, now time.Time) {
	_, known := d.until[source]
	if !known && len(d.until) >= maxDoubts && !now.Before(d.allUntil) {
		maps.DeleteFunc(d.until, func(_ netip.Addr, until time.Time) bool { return !now.Before(until) })
	}
	if !known && len(d.until) >= maxDoubts {
		d.allUntil = now.Add(doubtFor)
		return
	}
	if d.until == nil {
		d.until = map[netip.Addr]time.Time{}
	}
	d.until[source] = now.Add(doubtFor)
}
