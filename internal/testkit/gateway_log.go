package testkit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"sync"
)

// LogLine is one JSON line of a gateway's log.
type LogLine map[string]json.RawMessage

// Text returns a value as text, or "" if the key is absent.
func (l LogLine) Text(key string) string {
	var text string
	if json.Unmarshal(l[key], &text) != nil {
		return string(l[key])
	}
	return text
}

// Int returns a whole number, or -1 if the key does not hold one.
func (l LogLine) Int(key string) int64 {
	number, err := strconv.ParseInt(l.Text(key), 10, 64)
	if err != nil {
		return -1
	}
	return number
}

func (l LogLine) String() string {
	text, _ := json.Marshal(l) // It was decoded from JSON.
	return string(text)
}

func (l LogLine) has(pairs []string) bool {
	for i := 0; i < len(pairs); i += 2 {
		if l.Text(pairs[i]) != pairs[i+1] {
			return false
		}
	}
	return true
}

// Logs returns the lines so far that have this message ("" for any) and these
// keys and values, as in Logs("connection closed", "reason", "no_route").
func (g *Gateway) Logs(message string, pairs ...string) []LogLine {
	var found []LogLine
	for _, line := range g.log.read() {
		if (message == "" || line.Text("msg") == message) && line.has(pairs) {
			found = append(found, line)
		}
	}
	return found
}

// WaitLog waits until [Gateway.Logs] finds a line, and returns the first.
func (g *Gateway) WaitLog(message string, pairs ...string) LogLine {
	g.t.Helper()
	var found []LogLine
	Eventually(g.t, fmt.Sprintf("the log line %q %q", message, pairs), func() bool {
		found = g.Logs(message, pairs...)
		return len(found) > 0
	})
	return found[0]
}

// WaitClosed waits for a connection to close for this reason.
func (g *Gateway) WaitClosed(reason string) LogLine {
	g.t.Helper()
	return g.WaitLog("connection closed", "reason", reason)
}

// jsonLog follows a growing file, so that polling parses each line once.
type jsonLog struct {
	path string

	mu     sync.Mutex
	offset int64
	lines  []LogLine
}

func (l *jsonLog) read() []LogLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := os.Open(l.path)
	if err != nil {
		return l.lines
	}
	defer file.Close()
	added, _ := io.ReadAll(io.NewSectionReader(file, l.offset, math.MaxInt32)) // The next call reads on.
	added = added[:bytes.LastIndexByte(added, '\n')+1]
	l.offset += int64(len(added))
	for text := range bytes.Lines(added) {
		var line LogLine
		if json.Unmarshal(text, &line) == nil {
			l.lines = append(l.lines, line)
		}
	}
	return l.lines
}
