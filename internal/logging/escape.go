package logging

import (
	"fmt"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

const del = 0x7f

// Printable makes any text safe for one line of a terminal. Control characters,
// direction overrides and invalid bytes become escapes as in Go source.
func Printable(text string) string {
	return string(escape(text, func(out []byte, character string) []byte {
		quoted := strconv.QuoteToASCII(character)
		return append(out, quoted[1:len(quoted)-1]...)
	}))
}

// PrintableJSON is [Printable] for lines of JSON or of the log. Their encoders let
// through DEL, the C1 controls and format characters, although a terminal acts on
// them. Those occur only inside strings, so the lines keep their meaning.
func PrintableJSON(lines []byte) []byte {
	if !slices.ContainsFunc(lines, func(b byte) bool { return b >= del }) {
		return lines
	}
	return escape(string(lines), func(out []byte, character string) []byte {
		if character == "\n" {
			return append(out, '\n')
		}
		for _, unit := range utf16.Encode([]rune(character)) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
		return out
	})
}

// escape has spell append each character that is not printable, and each invalid byte.
func escape(text string, spell func(out []byte, character string) []byte) []byte {
	out := make([]byte, 0, len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		invalid := r == utf8.RuneError && size == 1
		if invalid || !strconv.IsPrint(r) {
			out = spell(out, text[:size])
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return out
}
