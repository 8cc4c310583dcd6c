package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Result is the outcome of a step.
type Result string

// The outcomes of a step.
const (
	Pass    Result = "pass"
	Fail    Result = "fail"
	Skipped Result = "skipped"
)

// Step is one check of one peer. Its text is safe to show on a terminal.
type Step struct {
	Peer   string `json:"peer"`
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Detail says what was found: for a failure, the cause.
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix"`
	Seconds float64 `json:"duration_seconds"`

	title string
}

// Report holds every step of the first peer, then of the next.
type Report struct {
	// OK is true if no step failed.
	OK    bool   `json:"ok"`
	Steps []Step `json:"steps"`
}

// WriteJSON writes the report for a program.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes the report for a person.
func (r Report) WriteText(w io.Writer) error {
	var out strings.Builder
	for first := 0; first < len(r.Steps); first += len(checks) {
		if first > 0 {
			out.WriteByte('\n')
		}
		writePeer(&out, r.Steps[first:first+len(checks)])
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func writePeer(out *strings.Builder, steps []Step) {
	conclusion := "The path to the mesh works.\n"
	if last := steps[len(steps)-1]; last.Result == Skipped {
		conclusion = "No fault was found, but the path was not checked to its end.\n" + last.Fix + "\n"
	}
	fmt.Fprintf(out, "%s\n\n", steps[0].Peer)
	failed := false
	for _, step := range steps {
		fmt.Fprintf(out, "  %-7s  %-18s  %8s", step.Result, step.title, formatSeconds(step.Seconds))
		if failed {
			out.WriteByte('\n')
			continue
		}
		fmt.Fprintf(out, "  %s\n", step.Detail)
		if failed = step.Result == Fail; failed {
			conclusion = fmt.Sprintf("Cause: %s\nFix:   %s\n", step.Detail, step.Fix)
		}
	}
	out.WriteString("\n" + conclusion)
}

func (r Report) count(result Result) (n int) {
	for _, step := range r.Steps {
		if step.Result == result {
			n++
		}
	}
	return n
}

func formatSeconds(seconds float64) string {
	if seconds < 1 {
		return fmt.Sprintf("%.1f ms", seconds*1000)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// printable escapes whatever a terminal would act on. Errors and certificates
// carry text that the other end chose.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// list quotes the first few of a peer's names.
func list(names []string) string {
	const most = 6
	var quoted []string
	for _, name := range names[:min(most, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%.253q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
