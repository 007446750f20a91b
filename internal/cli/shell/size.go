package shell

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Size is a positive number of bytes. It is written with its unit, so that
// 256 is not taken for bytes.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") || strings.Trim(string(text), "0123456789. ") == "" {
		return fmt.Errorf("%q is not a size with a unit, such as 256MiB", text)
	}
	if n == 0 {
		return fmt.Errorf("%q must be more than 0", text)
	}
	*s = Size(n)
	return nil
}

// QuotaFlags belong to the daemons that store messages.
type QuotaFlags struct {
	OutboxQuota Size `default:"1GiB" help:"Messages that may wait to be sent, for each agent."`
	InboxQuota  Size `default:"1GiB" help:"Messages that may wait to be handled, for each agent."`
}
