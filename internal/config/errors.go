package config

import "fmt"

// position is a place in the config file. The line and the key are optional.
type position struct {
	file string
	line int
	key  string
}

func (p position) String() string {
	text := p.file
	if p.line > 0 {
		text += fmt.Sprintf(":%d", p.line)
	}
	if p.key != "" {
		text += ": " + p.key
	}
	return text
}

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}
