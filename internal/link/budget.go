package link

import "sync/atomic"

// A Budget is an allowance that several holders draw on. No holder gets more
// than what then remains for the rest, so those that stall cannot take it all.
// A nil Budget is endless.
type Budget struct{ free atomic.Int64 }

// NewBudget returns a Budget of the given size.
func NewBudget(size int) *Budget {
	b := new(Budget)
	b.free.Store(int64(size))
	return b
}

// take draws n more for a holder that has held already.
func (b *Budget) take(held, n int) bool {
	if b == nil || n == 0 {
		return true
	}
	if b.free.Add(int64(-n)) < int64(held+n) {
		b.give(n)
		return false
	}
	return true
}

func (b *Budget) give(n int) {
	if b != nil && n != 0 {
		b.free.Add(int64(n))
	}
}
