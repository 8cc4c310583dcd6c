package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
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
	// Warning is set on a step that did not fail, but needs attention.
	Warning string `json:"warning,omitempty"`
	// Expires is the end of a step's certificate, or of its CA if that is sooner.
	Expires time.Time `json:"certificate_expires,omitzero"`
	// ClockOffset is how far this machine's clock is ahead of the server's.
	ClockOffset *float64 `json:"clock_offset_seconds,omitempty"`

	title string
}

// Report holds any findings in the config file, any carriers, and every step of the first peer, then of the next.
type Report struct {
	// OK is true if no step failed.
	OK bool `json:"ok"`
	// Warnings counts the steps that have one.
	Warnings int    `json:"warnings"`
	Steps    []Step `json:"steps"`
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
	for rest := r.Steps; len(rest) > 0; {
		// A block ends with its peer, or where the same peer is dialled again.
		size := 1
		for size < len(rest) && rest[size].Peer == rest[0].Peer && rest[size].Name != checks[0].name {
			size++
		}
		if out.Len() > 0 {
			out.WriteByte('\n')
		}
		r.writeBlock(&out, rest[:size])
		rest = rest[size:]
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// writeBlock writes the steps of one peer or file, and what follows from them.
func (r Report) writeBlock(out *strings.Builder, steps []Step) {
	fmt.Fprintf(out, "%s\n\n", steps[0].Peer)
	var warnings, causes string
	for _, step := range steps {
		label := string(step.Result)
		if step.Warning != "" {
			label = "warning"
			warnings += fmt.Sprintf("Warning: %s\nFix:     %s\n", step.Warning, step.Fix)
		}
		fmt.Fprintf(out, "  %-7s  %-18s  %8s", label, step.title, formatSeconds(step.Seconds))
		if causes == "" || step.Result != Skipped {
			out.WriteString("  " + step.Detail)
		}
		out.WriteByte('\n')
		if step.Result == Fail {
			causes += fmt.Sprintf("Cause: %s\nFix:   %s\n", step.Detail, step.Fix)
		}
	}
	out.WriteString("\n" + warnings + causes)
	switch last := steps[len(steps)-1]; {
	case causes != "" || steps[0].Name != checks[0].name:
	case r.Steps[0].Name == nodeCheck.name && r.Steps[0].Result == Fail:
		out.WriteString("No fault was found on the path, but the node will not work until the fault above is mended.\n")
	case last.Result == Skipped:
		out.WriteString("No fault was found, but the path was not checked to its end.\n" + last.Fix + "\n")
	default:
		out.WriteString("The path to the mesh works.\n")
	}
}

func formatSeconds(seconds float64) string {
	if seconds < 1 {
		return fmt.Sprintf("%.1f ms", seconds*1000)
	}
	return fmt.Sprintf("%.1f s", seconds)
}
