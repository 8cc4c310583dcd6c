package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/nodes"
)

// maxColumnWidth keeps one peer's long name from widening every row.
const maxColumnWidth = 80

// WriteText writes the status as aligned tables that are safe for a terminal.
func WriteText(w io.Writer, s *Status) error {
	r := newReport(s)
	var out bytes.Buffer
	if r.Notable {
		fmt.Fprintln(&out, strings.TrimSpace(r.Health+"\n"+r.ReloadError)+"\n")
	}
	fmt.Fprintf(&out, "meshgate %s\n\nRoutes\n", strings.Join(append([]string{r.Summary}, r.Facts...), "\n"))
	writeTable(&out, r.Routes, "  ")
	out.WriteString("\nBackends\n")
	writeTable(&out, r.Backends, "  ")
	if s.Nodes.Gateways > 0 { // The site end of a tunnel knows no nodes.
		fmt.Fprintf(&out, "\nNodes: %s\n", r.Nodes.Summary)
	}
	if len(r.Nodes.Table.Rows) > 0 {
		writeNodes(&out, r.Nodes, "  ")
	}
	out.WriteString("\nConnections\n")
	writeTable(&out, r.Connections, "  ")
	out.WriteString("\nRecent refusals\n")
	if len(r.Refusals) == 0 {
		out.WriteString("  none\n")
	}
	for i, group := range r.Refusals {
		if i > 0 {
			out.WriteByte('\n')
		}
		fmt.Fprintf(&out, "  %s, %d in all\n    Fix: %s\n", group.Reason, group.Total, group.Fix)
		writeTable(&out, group.Recent, "    ")
		if group.Omitted != "" {
			fmt.Fprintf(&out, "    %s\n", group.Omitted)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

// WriteNodes writes a list of nodes as a table, and then the fixes.
func WriteNodes(w io.Writer, list *nodes.List) error {
	r := newNodeReport(list)
	out := bytes.NewBufferString("Nodes: " + r.Summary + "\n\n")
	if problems := hopProblems(list.Hops); len(problems) > 0 {
		fmt.Fprintf(out, "Trouble: %s.\n\n", logging.Printable(strings.Join(problems, "; ")))
	}
	writeNodes(out, r, "")
	_, err := out.WriteTo(w)
	return err
}

func writeNodes(out *bytes.Buffer, r nodeReport, indent string) {
	writeTable(out, r.Table, indent)
	if len(r.Fixes) > 0 {
		out.WriteByte('\n')
	}
	for _, fix := range r.Fixes {
		fmt.Fprintf(out, "%sFix for %s: %s\n", indent, fix.For, fix.Text)
	}
}

// WriteJSON writes a status or a list of nodes as JSON. It escapes the characters that
// encoding/json lets through but a terminal would act on, such as U+009B.
func WriteJSON[T Status | nodes.List](w io.Writer, value *T) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = w.Write(append(logging.PrintableJSON(encoded), '\n'))
	return err
}

// writeTable counts terminal cells, which text/tabwriter does not: East Asian
// characters take two, and combining marks none.
func writeTable(out *bytes.Buffer, t *table, indent string) {
	if len(t.Rows) == 0 {
		out.WriteString(indent + "none\n")
		return
	}
	var heading row
	for _, column := range t.Columns {
		heading.Cells = append(heading.Cells, strings.ToUpper(column.Title))
	}
	rows := append([]row{heading}, t.Rows...)
	widths := make([]int, len(t.Columns))
	for _, r := range rows {
		for i, cell := range r.Cells {
			if cells := uniseg.StringWidth(cell); cells <= maxColumnWidth {
				widths[i] = max(widths[i], cells)
			}
		}
	}
	for _, r := range rows {
		out.WriteString(indent)
		for i, cell := range r.Cells {
			padding := strings.Repeat(" ", max(0, widths[i]-uniseg.StringWidth(cell)))
			if t.Columns[i].Numeric {
				cell, padding = padding+cell, ""
			}
			out.WriteString(cell)
			if i < len(r.Cells)-1 {
				out.WriteString(padding + "  ")
			}
		}
		out.WriteByte('\n')
	}
	if t.Omitted > 0 {
		fmt.Fprintf(out, "%sand %d more\n", indent, t.Omitted)
	}
}
