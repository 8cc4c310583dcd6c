package compare

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// The marks between which --write puts the results.
const beginMark, endMark = "<!-- begin results -->\n", "<!-- end results -->\n"

func splitPage(file string) (before, after string, err error) {
	page, err := os.ReadFile(file)
	if err != nil {
		return "", "", fmt.Errorf("--write: %w", err)
	}
	before, rest, _ := strings.Cut(string(page), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return "", "", fmt.Errorf("--write: %s lacks the lines %q and %q", file, beginMark, endMark)
	}
	return before, after, nil
}

func writePage(file, results string) error {
	before, after, err := splitPage(file)
	if err != nil {
		return err
	}
	return os.WriteFile(file, []byte(before+beginMark+results+"\n"+endMark+after), 0o644)
}

func table(rows []row) string {
	var out strings.Builder
	out.WriteString("| Workload | Beside | meshgate | Ratio | Rounds | Target | Verdict |\n|---|--:|--:|---|--:|---|---|\n")
	for _, r := range rows {
		cells, bound := " | | |", "≤"
		if r.atLeast {
			bound = "≥"
		}
		if r.verdict != notMeasured {
			ratio := r.decimal(r.ratio)
			if r.high > 0 {
				ratio += fmt.Sprintf(" (%s–%s)", r.decimal(r.low), r.decimal(r.high))
			}
			cells = fmt.Sprintf("%s: %s | %s | %s | %d", r.rival, number(r.other), number(r.own), ratio, r.rounds)
		}
		fmt.Fprintf(&out, "| %s | %s | %s %g | %s |\n", r.name, cells, bound, r.target, r.verdict)
	}
	return out.String()
}

// decimal has two decimals, or as many as it takes to tell a miss from the target.
func (r row) decimal(ratio float64) string {
	for decimals := 2; ; decimals++ {
		text := strconv.FormatFloat(ratio, 'f', decimals, 64)
		if shown, _ := strconv.ParseFloat(text, 64); shown != r.target || r.meets(ratio) {
			return text
		}
	}
}

// number keeps three digits, and groups thousands.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; rounded >= 1000 && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
