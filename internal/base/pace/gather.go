package pace

import "time"

// gatherEach makes a flow of over a hundred items a second gather for the longest time.
const gatherEach = 10 * time.Millisecond

// Gather returns how long to let items gather for a transaction, after one that had n.
// Those that come singly wait the least, and a crowd costs few transactions.
func Gather(n int, least, most time.Duration) time.Duration {
	return min(max(time.Duration(n)*gatherEach, least), most)
}
