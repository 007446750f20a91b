package pace

import "time"

// The functions here take a random fraction, from 0 up to 1, for their jitter.

// Stagger returns how long a backlog waits after its link comes up. A few
// messages go almost at once, and a fleet's worth is spread over two seconds.
func Stagger(backlog int64, fraction float64) time.Duration {
	const perMessage, most = 10 * time.Millisecond, 200
	return stretch(time.Duration(min(backlog, most))*perMessage, fraction)
}

// Cooldown returns the rest after some setbacks in a row, such as being told
// busy. It is never below what the other side asked for.
func Cooldown(setbacks int, asked time.Duration, fraction float64) time.Duration {
	return stretch(max(doubling(200*time.Millisecond, setbacks, 10*time.Second), asked), 1+fraction/2)
}

// Redo returns the rest after a handler has failed on a message that many
// times. Fourteen such rests take about a quarter of an hour.
func Redo(failures int, fraction float64) time.Duration {
	return stretch(doubling(200*time.Millisecond, failures, 3*time.Minute), 0.75+fraction/2)
}

// doubling returns the nth term, counting from 1, of first, twice first, and so on.
func doubling(first time.Duration, n int, most time.Duration) time.Duration {
	return min(first<<min(max(n-1, 0), 20), most)
}

func stretch(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }
