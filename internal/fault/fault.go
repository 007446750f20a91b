// Package fault makes errors that have a [holdfast.Reason].
package fault

import (
	"fmt"

	"github.com/holdfast/holdfast"
)

// Invalid describes a malformed name, argument or setting.
func Invalid(format string, args ...any) error {
	return &holdfast.Error{Reason: holdfast.Invalid, Detail: fmt.Sprintf(format, args...)}
}
