package shell

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

func (l *line) wantsHelp() bool {
	return slices.ContainsFunc(l.Path, func(step *kong.Path) bool { return step.Flag != nil && step.Flag == l.Model.HelpFlag })
}

func (l *line) printHelp(w io.Writer, examples string) error {
	l.Stdout = w
	if err := l.PrintUsage(false); err != nil {
		return err
	}
	var shown []string
	for example := range strings.SplitSeq(strings.TrimSpace(examples), "\n\n") {
		example = strings.ReplaceAll(example, "holdfast ", l.Model.Name+" ")
		if strings.Contains(strings.ReplaceAll(example+"\n", "\n", " "), l.node().FullPath()+" ") {
			shown = append(shown, "  "+strings.ReplaceAll(example, "\n", "\n  "))
		}
	}
	if len(shown) == 0 {
		return nil
	}
	if l.Selected() == nil {
		shown = shown[:1]
	}
	_, err := fmt.Fprintf(w, "\nExamples:\n%s\n", strings.Join(shown, "\n\n"))
	return err
}

// helpWithDefault adds the default where kong would not show it as the flag's
// placeholder.
func helpWithDefault(v *kong.Value) string {
	if v.HasDefault && v.Flag != nil && (v.IsBool() || v.Flag.PlaceHolder != "") {
		return fmt.Sprintf("%s (default: %s).", strings.TrimSuffix(v.Help, "."), v.Default)
	}
	return v.Help
}
