package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readBounded goes by what it reads, since a pipe has no size.
func readBounded(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", errors.Unwrap(err))
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileSize>>20)
	}
	return data, nil
}

// invisibles mends what other systems' editors and a paste from a web page
// leave in a file, none of which its author can see.
var invisibles = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n",
	"\u00a0", " ", "\u202f", " ", "\ufeff", "", "\u200b", "",
)

// decodeText returns a file's content as UTF-8 with Unix line ends. A byte of
// some legacy encoding becomes U+FFFD, which is harmless in a comment.
func decodeText(name string, data []byte) (string, error) {
	data, _, err := transform.Bytes(utf.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", position{file: name}.errorf("cannot decode the file; save it as UTF-8: %w", err)
	}
	text := invisibles.Replace(strings.ToValidUTF8(string(data), string(unicode.ReplacementChar)))
	text = strings.TrimSuffix(text, "\x1a") // The end-of-file mark of DOS tools.

	if i := strings.IndexFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }); i >= 0 {
		found, _ := utf8.DecodeRuneInString(text[i:])
		hint := "is this a text file?"
		if found == 0 {
			hint = "if the file is in UTF-32, or in UTF-16 with no byte order mark, convert it to UTF-8 with iconv"
		}
		at := position{file: name, line: 1 + strings.Count(text[:i], "\n")}
		return "", at.errorf("the control character %U cannot be in YAML or JSON; %s", found, hint)
	}
	items := strings.Count(text, "\n") + strings.Count(text, ",") + strings.Count(text, "[") + strings.Count(text, "{")
	if items > maxFileItems {
		return "", position{file: name}.errorf("the file has more than the limit of %d lines and list items", maxFileItems)
	}
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return jsonAsYAML.Replace(text), nil
	}
	if strings.Contains(text, "\t") {
		return idleIndent.ReplaceAllString(text, "$1"), nil
	}
	return text, nil
}

// jsonAsYAML rewrites what JSON allows and the YAML parser does not.
var jsonAsYAML = strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, "/")

// idleIndent is that of a blank line or a comment, where YAML refuses tabs although they mean nothing.
var idleIndent = regexp.MustCompile(`(?m)^[ \t]+(#|$)`)
