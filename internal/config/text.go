package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errTooLarge = fmt.Errorf("the file is larger than the limit of %d MiB", maxFileSize>>20)

func readBounded(path string) (data []byte, err error) {
	defer func() {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = fmt.Errorf("cannot read the config file: %w", pathErr.Err)
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > maxFileSize {
		return nil, errTooLarge
	}
	// A pipe has no size to go by.
	data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, errTooLarge
	}
	return data, err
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

	at, items := position{file: name, line: 1}, 0
	for _, r := range text {
		switch r {
		case '\n':
			at.line++
			items++
		case ',', '[', '{':
			items++
		case '\t':
		case 0:
			return "", at.errorf("the control character U+0000 cannot be in YAML or JSON; " +
				"if the file is in UTF-32, or in UTF-16 with no byte order mark, convert it to UTF-8 with iconv")
		default:
			if unicode.IsControl(r) {
				return "", at.errorf("the control character %U cannot be in YAML or JSON; is this a text file?", r)
			}
		}
	}
	if items > maxFileItems {
		return "", position{file: name}.errorf("the file has more than the limit of %d lines and list items", maxFileItems)
	}
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return jsonAsYAML.Replace(text), nil
	}
	return withoutIdleTabs(text), nil
}

// jsonAsYAML rewrites what JSON allows and the YAML parser does not.
var jsonAsYAML = strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, "/")

// withoutIdleTabs removes the tabs that YAML refuses although they mean
// nothing: those on a blank line or before a comment.
func withoutIdleTabs(text string) string {
	if !strings.Contains(text, "\t") {
		return text
	}
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if content := strings.TrimLeft(line, " \t"); content == "" || content[0] == '\n' || content[0] == '#' {
			line = content
		}
		kept.WriteString(line)
	}
	return kept.String()
}
