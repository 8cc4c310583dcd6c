package logging

import (
	"fmt"
	"slices"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const del = 0x7f

// escapeControls escapes what slog lets through although a terminal acts on
// it: DEL, the C1 controls, and format characters such as the bidirectional
// overrides. They occur only inside strings, so JSON keeps its meaning.
func escapeControls(lines []byte) []byte {
	first := slices.IndexFunc(lines, func(b byte) bool { return b >= del })
	if first < 0 {
		return lines
	}
	escaped := append(make([]byte, 0, len(lines)+64), lines[:first]...)
	for _, r := range string(lines[first:]) {
		if r < del || unicode.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
