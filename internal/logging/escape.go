package logging

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const del = 0x7f

// unescapePlain undoes the two escapes that only a quoted string needs.
var unescapePlain = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

// Printable makes any text safe for one line of a terminal. Control characters,
// direction overrides and invalid bytes become escapes as in Go source.
func Printable(text string) string {
	quoted := strconv.Quote(text)
	return unescapePlain.Replace(quoted[1 : len(quoted)-1])
}

// PrintableJSON is [Printable] for lines of JSON or of the log. Their encoders let
// through DEL, the C1 controls and format characters, although a terminal acts on
// them. Those occur only inside strings, so the lines keep their meaning.
func PrintableJSON(lines []byte) []byte {
	if !slices.ContainsFunc(lines, func(b byte) bool { return b >= del }) {
		return lines
	}
	out := make([]byte, 0, len(lines))
	for _, r := range string(lines) {
		if r == '\n' || strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
