package admin

import (
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/meshgate/meshgate/internal/logging"
)

// table is the form that the terminal and the page share. Every cell has been
// through [cell].
type table struct {
	Columns []column
	Rows    []row
	// Omitted counts the rows that were left out.
	Omitted int
}

// column is a heading. Numeric columns align right.
type column struct {
	Title   string
	Numeric bool
}

// longCell is the length from which the page lets a cell wrap.
const longCell = 32

// Class says how the page styles one of the column's cells.
func (c column) Class(cell string) string {
	switch {
	case cell == emptyCell && c.Numeric:
		return "empty number"
	case cell == emptyCell:
		return "empty"
	case c.Numeric:
		return "number"
	case c.Title == "Activity":
		return cell
	case len(cell) > longCell:
		return "prose"
	default:
		return ""
	}
}

// row has a cell for each column.
type row struct {
	// Key tells the row from the others, and stays while its cells change.
	Key   string
	Cells []string
	// Troubled marks a row that the operator should look at.
	Troubled bool
}

func text(title string) column   { return column{Title: title} }
func number(title string) column { return column{Title: title, Numeric: true} }

func newTable(columns ...column) *table { return &table{Columns: columns} }

func (t *table) add(key string, troubled bool, cells ...string) {
	for i, text := range cells {
		cells[i] = cell(text)
	}
	t.Rows = append(t.Rows, row{Key: cell(key), Cells: cells, Troubled: troubled})
}

// hideIfEmpty drops the named columns where no row has a value.
func (t *table) hideIfEmpty(titles ...string) *table {
	for i := len(t.Columns) - 1; i >= 0; i-- {
		used := slices.ContainsFunc(t.Rows, func(r row) bool { return r.Cells[i] != emptyCell })
		if used || !slices.Contains(titles, t.Columns[i].Title) {
			continue
		}
		t.Columns = slices.Delete(t.Columns, i, i+1)
		for j := range t.Rows {
			t.Rows[j].Cells = slices.Delete(t.Rows[j].Cells, i, i+1)
		}
	}
	return t
}

// troubleFirst reorders the rows, and keeps at most limit of them.
func (t *table) troubleFirst(limit int) {
	slices.SortStableFunc(t.Rows, func(a, b row) int { return trueFirst(a.Troubled, b.Troubled) })
	t.Omitted = max(len(t.Rows)-limit, 0)
	t.Rows = t.Rows[:len(t.Rows)-t.Omitted]
}

func trueFirst(a, b bool) int { return int(oneIf(b) - oneIf(a)) }

const (
	// maxCellLength is above the longest valid host name, and any message of ours.
	maxCellLength = 400
	emptyCell     = "-"
)

// cell makes any text fit and safe for one cell of a table.
func cell(text string) string {
	switch {
	case text == "":
		return emptyCell
	case utf8.RuneCountInString(text) > maxCellLength:
		return logging.Printable(fmt.Sprintf("%.*s...", maxCellLength, text))
	default:
		return logging.Printable(text)
	}
}

// formatBytes writes a count in binary units.
func formatBytes(count uint64) string {
	if count < 1024 {
		return strconv.FormatUint(count, 10) + " B"
	}
	value, prefixes := float64(count)/1024, "KMGTPE"
	for value >= 1023.95 {
		value /= 1024
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, prefixes[0])
}

// formatAge keeps the two largest units.
func formatAge(age time.Duration) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch seconds := max(0, int64(age.Seconds())); {
	case seconds < minute:
		return fmt.Sprintf("%ds", seconds)
	case seconds < hour:
		return fmt.Sprintf("%dm%02ds", seconds/minute, seconds%minute)
	case seconds < day:
		return fmt.Sprintf("%dh%02dm", seconds/hour, seconds%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", seconds/day, seconds%day/hour)
	}
}

// Rate writes a count of bytes a second.
func Rate(count uint64) string { return formatBytes(count) + "/s" }
