package admin

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/meshgate/meshgate/internal/logging"
)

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
