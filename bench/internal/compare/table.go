package compare

import (
	"fmt"
	"strconv"
	"strings"
)

type table struct {
	Title   string   `json:"title"`
	Columns []string `json:"columns"`
	Rows    []row    `json:"rows"`
	Notes   []string `json:"notes,omitempty"`
}

type row struct {
	figure
	Cells map[string]cell `json:"cells"`
	// Ratio is the subject's value over Rival's, the best of the others.
	Rival string  `json:"rival,omitempty"`
	Ratio float64 `json:"ratio,omitempty"`
	// Low and High bound the ratio with 95% confidence. One round gives neither.
	Low    float64 `json:"low,omitempty"`
	High   float64 `json:"high,omitempty"`
	Rounds int     `json:"rounds,omitempty"`
	// Verdict is empty without a target or a rival.
	Verdict verdict `json:"verdict,omitempty"`
}

type cell struct {
	Value   float64 `json:"value"`
	Setting string  `json:"setting,omitempty"`
}

func (t table) markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "| %s | %s | Ratio to the best other | Target |\n", t.Title, strings.Join(t.Columns, " | "))
	fmt.Fprintf(&out, "|---|%s---|---|\n", strings.Repeat("--:|", len(t.Columns)))
	for _, r := range t.Rows {
		fmt.Fprintf(&out, "| %s |", r.Name)
		for _, column := range t.Columns {
			if c, ok := r.Cells[column]; ok {
				out.WriteString(" " + number(c.Value))
			}
			out.WriteString(" |")
		}
		if r.Rival != "" {
			fmt.Fprintf(&out, " %s× %s", r.decimal(r.Ratio), r.Rival)
		}
		if r.High > 0 {
			fmt.Fprintf(&out, " (%s–%s)", r.decimal(r.Low), r.decimal(r.High))
		}
		fmt.Fprintf(&out, " | %s |\n", r.target())
	}
	for _, note := range t.Notes {
		fmt.Fprintf(&out, "\n%s\n", note)
	}
	return out.String()
}

func (r row) target() string {
	if r.Target == 0 {
		return ""
	}
	target := fmt.Sprintf("≤ %g×", r.Target)
	if r.HigherIsBetter {
		target = fmt.Sprintf("≥ %g×", r.Target)
	}
	if r.Verdict == "" {
		return target
	}
	return target + ", " + string(r.Verdict)
}

// decimal has two decimals, or as many as it takes to tell a miss from the target.
func (r row) decimal(ratio float64) string {
	for decimals := 2; ; decimals++ {
		text := strconv.FormatFloat(ratio, 'f', decimals, 64)
		if shown, _ := strconv.ParseFloat(text, 64); shown != r.Target || r.Target == 0 || r.meets(ratio) {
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
