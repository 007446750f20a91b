package bench

import (
	"flag"
	"fmt"
	"html"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var write = flag.Bool("write", false, "put the results in "+page)

const page = "docs/benchmarks.md"

// report prints a table of medians, with the ratio of the first contender to
// each of the others. Results are by contender, then by round.
func report(b *testing.B, all []contender, results [][]figures) {
	units := slices.Sorted(maps.Keys(results[0][0]))
	var table strings.Builder
	fmt.Fprintf(&table, "| %d rounds | %s |\n|---|%s\n", len(results[0]), strings.Join(units, " | "), strings.Repeat("--:|", len(units)))
	for i, c := range all {
		fmt.Fprintf(&table, "| %s |", c.name)
		for _, unit := range units {
			own, theirs := column(results[0], unit), column(results[i], unit)
			fmt.Fprintf(&table, " %s", number(quantile(theirs, 0.5)))
			if i == 0 {
				b.ReportMetric(quantile(own, 0.5), strings.ReplaceAll(unit, " ", "-"))
			} else if slices.Min(own) > 0 && slices.Min(theirs) > 0 {
				ratios := pairedRatios(own, theirs)
				fmt.Fprintf(&table, " (**%.2f**, %.2f–%.2f)", quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
			}
			table.WriteString(" |")
		}
		table.WriteString("\n")
	}
	b.ReportMetric(0, "ns/op") // the length of the whole run says nothing
	fmt.Printf("\n%s\n%s\n", b.Name(), &table)
	if *write {
		publish(b, "machine", machine(b), nil)
		publish(b, strings.TrimPrefix(b.Name(), "Benchmark"), table.String(), func(unit string) string { return chart(unit, all, results) })
	}
}

func number(v float64) string {
	if math.Abs(v) >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

// publish replaces the text that follows "<!-- NAME -->" in the page. With
// "<!-- NAME: UNIT -->", a chart of that unit comes after it.
func publish(b *testing.B, name, table string, chartOf func(unit string) string) {
	const end = "<!-- end -->"
	text, err := os.ReadFile(page)
	must(b, err)
	marker := regexp.MustCompile(`(?s)(<!-- ` + regexp.QuoteMeta(name) + `(?:: ([^\n]*))? -->\n).*?` + end)
	at := marker.FindSubmatchIndex(text)
	if at == nil {
		b.Logf("%s has no place for %s", page, name)
		return
	}
	if at[4] >= 0 {
		unit := string(text[at[4]:at[5]])
		image := "images/" + strings.NewReplacer("/", "-", "=", "-").Replace(strings.ToLower(name)) + ".svg"
		must(b, os.WriteFile(filepath.Join(filepath.Dir(page), image), []byte(chartOf(unit)), 0o644))
		table += fmt.Sprintf("\n![The medians of %s, as bars](%s)\n", unit, image)
	}
	must(b, os.WriteFile(page, slices.Concat(text[:at[3]], []byte("\n"+table+"\n"+end), text[at[1]:]), 0o644))
}

// chart draws the medians as bars, in colours that suit light and dark pages.
func chart(unit string, all []contender, results [][]figures) string {
	const left, width, row = 190, 330, 24
	medians := make([]float64, len(all))
	for i := range all {
		medians[i] = quantile(column(results[i], unit), 0.5)
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13" fill="#777">`+"\n", row*len(all))
	for i, c := range all {
		y, length, colour := row*i, max(width*medians[i]/slices.Max(medians), 1), "#999"
		if i == 0 {
			colour = "#2a7ab0"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+16, html.EscapeString(c.name))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/>`, left, y+4, length, colour)
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%s %s</text>`+"\n", left+length+6, y+16, number(medians[i]), html.EscapeString(unit))
	}
	return svg.String() + "</svg>\n"
}
