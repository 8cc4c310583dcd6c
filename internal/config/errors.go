package config

import (
	"fmt"
	"strings"
)

// position is a place in the config file. The line and the key are optional.
type position struct {
	file string
	line int
	key  string
}

func (p position) String() string {
	var text strings.Builder
	text.WriteString(p.file)
	if p.line > 0 {
		fmt.Fprintf(&text, ":%d", p.line)
	}
	if p.key != "" {
		fmt.Fprintf(&text, ": %s", p.key)
	}
	return text.String()
}

// fileError is one mistake in the config file.
type fileError struct {
	position
	cause error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s: %v", e.position, e.cause) }
func (e *fileError) Unwrap() error { return e.cause }

func (p position) errorf(format string, args ...any) error {
	return &fileError{p, fmt.Errorf(format, args...)}
}
