package shell

import (
	"io"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
)

// A colour is the parameter of an ANSI escape sequence.
type colour string

const (
	plain  colour = ""
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// colourOf picks out the cells of a table that state a condition.
func colourOf(cell string) colour {
	switch strings.ToLower(cell) {
	case "ok", "healthy", "online":
		return green
	case "disputed", "draining", "no_data", "offline":
		return yellow
	case "fail", "down", "unreachable", "revoked":
		return red
	}
	return plain
}

// paint colours text if it is bound for a terminal that shows colour.
func paint(w io.Writer, c colour, text string) string {
	file, ok := w.(*os.File)
	if c == plain || !ok || !isatty.IsTerminal(file.Fd()) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	// Windows Terminal sets no TERM, and the older console prints escapes raw.
	if term := os.Getenv("TERM"); term == "dumb" || term == "" && os.Getenv("WT_SESSION") == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}
