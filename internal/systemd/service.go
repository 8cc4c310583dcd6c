package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const showTimeout = 5 * time.Second

// Service is what a unit will run, as far as it bears on meshgate's configuration.
type Service struct {
	// Args follow the program's name.
	Args []string
	Env  map[string]string
	// User is empty for root. Groups are those that the unit adds to the user's own.
	User   string
	Groups []string
	// Hidden are the folders that the unit's sandbox takes away.
	Hidden []string
}

// Show asks systemd about a unit, drop-ins included. Where no systemd runs, as while
// an image is built, it describes the unit by fallback, which is in the form that
// "systemctl show" prints. It returns nil if there is no such unit.
func Show(ctx context.Context, unit, fallback string) (*Service, error) {
	properties := fallback
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		ctx, cancel := context.WithTimeout(ctx, showTimeout)
		defer cancel()
		if output, err := exec.CommandContext(ctx, "systemctl", "show", unit).Output(); err == nil {
			properties = string(output)
		}
	}
	return parseProperties(properties)
}

func parseProperties(properties string) (*Service, error) {
	s := &Service{Env: map[string]string{}}
	var command string
	var files []string
	for line := range strings.Lines(properties) {
		switch name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "="); name {
		case "ExecStart":
			_, command, _ = strings.Cut(value, "argv[]=")
			command, _, _ = strings.Cut(command, " ; ")
		case "Environment":
			for value != "" {
				setting, rest := unquote(value, ' ')
				name, text, _ := strings.Cut(setting, "=")
				s.Env[name], value = text, rest
			}
		case "EnvironmentFiles":
			files = append(files, value)
		case "User":
			s.User = value
		case "Group", "SupplementaryGroups":
			s.Groups = append(s.Groups, strings.Fields(value)...)
		case "ProtectHome":
			if value == "yes" || value == "tmpfs" {
				s.Hidden = append(s.Hidden, "/home", "/root", "/run/user")
			}
		case "PrivateTmp":
			if value != "no" {
				s.Hidden = append(s.Hidden, "/tmp", "/var/tmp")
			}
		}
	}
	for _, file := range files { // They override Environment, whatever the order.
		path, optional := strings.CutSuffix(strings.TrimSuffix(file, " (ignore_errors=no)"), " (ignore_errors=yes)")
		text, err := os.ReadFile(path)
		if err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("the service's variables: %w", err)
		}
		parseEnvironmentFile(string(text), s.Env)
	}
	argv := strings.Fields(os.Expand(command, func(name string) string { return s.Env[name] }))
	if len(argv) == 0 {
		return nil, nil
	}
	s.Args = argv[1:]
	return s, nil
}

// Hides reports whether the unit's sandbox takes a file away.
func (s *Service) Hides(path string) bool {
	path, _ = filepath.Abs(path)
	target, _ := filepath.EvalSymlinks(path) // Opening the file reports a broken link.
	return slices.ContainsFunc(s.Hidden, func(folder string) bool {
		return strings.HasPrefix(path, folder+"/") || strings.HasPrefix(target, folder+"/")
	})
}

// parseEnvironmentFile reads NAME=value lines as systemd does: without "export",
// with comments only on lines of their own, and with quotes only around a whole value.
func parseEnvironmentFile(text string, env map[string]string) {
	for text != "" {
		text = strings.TrimLeft(text, " \t\r\n")
		line, rest, _ := strings.Cut(text, "\n")
		name, _, found := strings.Cut(line, "=")
		if !found || line[0] == '#' || line[0] == ';' {
			text = rest
			continue
		}
		var value string
		value, text = unquote(strings.TrimLeft(text[len(name)+1:], " \t"), '\n')
		env[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
}

// unquote reads up to the first end that is neither inside opening quotes nor escaped.
func unquote(text string, end byte) (value, rest string) {
	var read []byte
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case i == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && quote != '\'' && i+1 < len(text):
			i++
			if text[i] != '\n' {
				read = append(read, text[i])
			}
		case c == end && quote == 0:
			return string(read), text[i+1:]
		default:
			read = append(read, c)
		}
	}
	return string(read), ""
}
