package mailbox

import (
	"sync"
	"time"
)

// A rota gives turns to the lanes that have work: round robin, one turn at a
// time for each lane, and a limited number at once. With no such lane it has
// no goroutine and no timer. It holds at most one seat for each lane that has
// something in the database, so the quotas bound it.
type rota struct {
	tasks *tasks
	limit int
	turn  func(*seat) next

	mu      sync.Mutex
	seats   map[lane]*seat
	queue   []*seat
	workers int
	stopped bool
}

// A seat is a lane's place in a rota.
type seat struct {
	lane
	// These belong to the turn, and last until the lane runs dry.
	window   int // how many messages to take next
	setbacks int // turns in a row that went badly
	removal  removal

	// These belong to the rota.
	woken bool // work has arrived since the turn began
	timer *time.Timer
}

// next is what a turn asks for. The zero value says that the lane is dry.
type next struct {
	again bool
	after time.Duration
}

func again(after time.Duration) next { return next{true, after} }

// wake says that l may have work. If it has no seat yet, its first turn comes
// after the delay. A lane that is resting goes on resting.
func (r *rota) wake(l lane, delay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.seats[l]; s != nil {
		s.woken = true
		return
	}
	if r.seats == nil {
		r.seats = map[lane]*seat{}
	}
	r.seats[l] = &seat{lane: l}
	r.schedule(r.seats[l], delay)
}

func (r *rota) schedule(s *seat, delay time.Duration) {
	switch {
	case r.stopped:
	case delay > 0:
		s.timer = time.AfterFunc(delay, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.schedule(s, 0)
		})
	default:
		r.queue = append(r.queue, s)
		if r.workers < min(r.limit, len(r.seats)) {
			r.workers++
			r.tasks.start(r.work)
		}
	}
}

func (r *rota) work() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		s := r.queue[0]
		r.queue = r.queue[1:]
		s.woken = false

		r.mu.Unlock()
		n := r.turn(s)
		r.mu.Lock()

		if n.again || s.woken {
			r.schedule(s, n.after)
		} else {
			delete(r.seats, s.lane)
		}
	}
	r.workers--
	if len(r.seats) == 0 {
		r.seats, r.queue = nil, nil
	}
}

// stop lets the turns in progress finish, and gives no more.
func (r *rota) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped, r.queue = true, nil
	for _, s := range r.seats {
		if s.timer != nil {
			s.timer.Stop()
		}
	}
}
