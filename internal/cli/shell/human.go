package shell

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/mattn/go-isatty"

	"github.com/holdfast/holdfast"
)

// Ago says for people how long ago t was, or nothing if it is zero.
func Ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return Span(time.Since(t)) + " ago"
}

// Span gives d with about the precision that a person wants of it.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1fms", max(d, 0).Seconds()*1000)
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}

// Addr gives addr as text, or nothing if it is zero.
func Addr(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

// Interactive reports whether standard input is a terminal.
func (env *Env) Interactive() bool {
	file, ok := env.Stdin.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// IsTerminal reports whether what is written to w appears on a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// Word quotes s, if need be, for a command that is printed to be pasted.
func Word(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:"
	switch {
	case strings.Trim(s, plain) == "":
		return s
	case runtime.GOOS == "windows":
		return `"` + s + `"`
	default:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
}

// Transport names one, with the reason why it is no better one.
func Transport(t holdfast.Transport, detail string) string {
	if detail == "" {
		return string(t)
	}
	return string(t) + " (" + detail + ")"
}
