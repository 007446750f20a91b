package holdfast_test

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast"
)

func ExampleReasonOf() {
	err := fmt.Errorf("sync the inventory: %w", &holdfast.Error{Reason: holdfast.Busy, RetryAfter: time.Second})
	if holdfast.ReasonOf(err) == holdfast.Busy {
		fmt.Println("try again later")
	}
	// Output: try again later
}
