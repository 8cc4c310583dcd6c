package logging

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// toJournal reports whether standard error goes straight to systemd's journal.
func toJournal() bool {
	connected, _ := journal.StderrIsJournalStream() // A variable that makes no sense names no stream.
	return connected
}

// priorityByInitial knows a level by the first letter of its name.
var priorityByInitial = map[byte]journal.Priority{'D': journal.PriDebug, 'I': journal.PriInfo, 'W': journal.PriWarning, 'E': journal.PriErr}

// priorityWriter starts each line with its syslog priority, which the journal takes off again.
type priorityWriter struct{ io.Writer }

func (w priorityWriter) Write(line []byte) (int, error) {
	// In both formats only the time comes before the level, so no peer's text does.
	_, level, _ := bytes.Cut(line, []byte("level"))
	level = bytes.TrimLeft(level, `=":`)
	_, err := fmt.Fprintf(w.Writer, "<%d>%s", priorityByInitial[level[0]], line)
	return len(line), err
}

// PrintError prints why a command failed, as plain text. In the journal each line is an error.
func PrintError(text string) {
	if toJournal() {
		prefix := fmt.Sprintf("<%d>", journal.PriErr)
		text = prefix + strings.ReplaceAll(text, "\n", "\n"+prefix)
	}
	fmt.Fprintln(os.Stderr, text)
}
