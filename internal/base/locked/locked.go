// Package locked goes through a large map without keeping others from its mutex.
package locked

import (
	"iter"
	"sync"
)

// All yields the entries of m, which mu guards. It holds mu during each turn of the
// loop and lets go between them, so nobody waits longer for a larger map. The caller
// must not hold mu. As in any range over a map that changes, an entry that is added
// meanwhile may be missed, and all that stay are seen once.
func All[K comparable, V any](mu sync.Locker, m map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		mu.Lock()
		defer mu.Unlock()
		for k, v := range m {
			if !yield(k, v) {
				return
			}
			mu.Unlock()
			mu.Lock() // whoever has waited a millisecond goes first
		}
	}
}

// Keys collects the keys of [All].
func Keys[K comparable, V any](mu sync.Locker, m map[K]V) (keys []K) {
	for k := range All(mu, m) {
		keys = append(keys, k)
	}
	return keys
}
