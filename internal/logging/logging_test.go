package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// reader stands for whoever reads the log. It blocks while its gate is locked.
type reader struct {
	gate   sync.Mutex
	writes [][]byte
}

func (r *reader) Write(p []byte) (int, error) {
	r.gate.Lock()
	defer r.gate.Unlock()
	r.writes = append(r.writes, bytes.Clone(p))
	return len(p), nil
}

func (r *reader) text() string { return string(bytes.Join(r.writes, nil)) }

func open(_ testing.TB, out io.Writer, format, level string) *Log {
	return New(out, format, level, false)
}

// finish is Close without its bound, which a busy machine could reach.
func finish(log *Log) { log.queue.close(time.Minute) }

func TestLevelFilters(t *testing.T) {
	var out reader
	log := open(t, &out, "TEXT", "Warn")
	log.Info("quiet")
	log.Warn("loud")
	finish(log)
	if text := out.text(); strings.Contains(text, "quiet") || !strings.Contains(text, "msg=loud") {
		t.Errorf("logged %q", text)
	}
}

func TestJSONGivesDurationsInSeconds(t *testing.T) {
	var out reader
	log := open(t, &out, "json", "info")
	log.Info("closed", "duration", 1500*time.Millisecond)
	finish(log)
	if text := out.text(); !strings.HasSuffix(text, `"level":"INFO","msg":"closed","duration":1.5}`+"\n") {
		t.Errorf("logged %q", text)
	}
}

func TestBlockedReaderCostsOnlyCountedLines(t *testing.T) {
	var out reader
	out.gate.Lock()
	log := open(t, &out, "json", "info")
	const lines = 3000
	padding := strings.Repeat("x", 2*queueLimit/lines)
	for i := range lines {
		log.Info("line", "n", i, "padding", padding)
	}
	out.gate.Unlock()
	finish(log)

	var kept, reported uint64
	last := -1
	for text := range strings.Lines(out.text()) {
		var line struct {
			N       int
			Dropped uint64
		}
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("%v in %.80q", err, text)
		}
		if line.Dropped > 0 {
			reported += line.Dropped
			continue
		}
		if line.N <= last {
			t.Fatalf("line %d came after line %d", line.N, last)
		}
		kept, last = kept+1, line.N
	}
	if reported == 0 || reported != log.Dropped() || kept+reported != lines {
		t.Errorf("kept %d, reported %d and counted %d of %d lines", kept, reported, log.Dropped(), lines)
	}
}

func TestCloseGivesUpOnABlockedReader(t *testing.T) {
	var out reader
	out.gate.Lock()
	log := open(t, &out, "text", "info")
	log.Info("stuck")
	log.queue.close(time.Millisecond)
	log.Info("late")
	out.gate.Unlock()
	<-log.queue.done
	if log.Dropped() != 1 {
		t.Errorf("dropped %d lines, want the one after Close", log.Dropped())
	}
}

func TestWritesAreWholeLinesThatAPipeKeepsTogether(t *testing.T) {
	var out reader
	out.gate.Lock()
	log := open(t, &out, "text", "info")
	for i := range 200 {
		log.Info("line", "padding", strings.Repeat("x", i*i%5000))
	}
	out.gate.Unlock()
	finish(log)
	for _, write := range out.writes {
		if !bytes.HasSuffix(write, []byte("\n")) || len(write) > atomicWrite && bytes.Count(write, []byte("\n")) > 1 {
			t.Fatalf("a write of %d bytes could be torn", len(write))
		}
	}
	if got := strings.Count(out.text(), "\n"); got != 200 {
		t.Errorf("got %d lines", got)
	}
}

func TestFailedWritesAreCounted(t *testing.T) {
	pipeReader, pipeWriter := io.Pipe()
	pipeReader.CloseWithError(errors.New("gone"))
	log := open(t, pipeWriter, "text", "info")
	log.Info("one")
	log.Info("two")
	finish(log)
	if log.Dropped() != 2 {
		t.Errorf("dropped %d lines, want 2", log.Dropped())
	}
}

func FuzzPeerTextStaysText(f *testing.F) {
	for _, seed := range []string{"a\nlevel=ERROR", "\x1b[2J", "\u009b31m", "a\x7f", "\u202egpj", "\U000e0001", "\xff\x9b", "bücher"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []string{"text", "json"} {
			var out reader
			log := open(t, &out, format, "info")
			log.Info(text, "sni", text)
			finish(log)
			line := strings.TrimSuffix(out.text(), "\n")
			if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%s: %q is not all printable", format, line)
			}
			var decoded struct{ SNI string }
			if format == "json" && (json.Unmarshal([]byte(line), &decoded) != nil || decoded.SNI != string([]rune(text))) {
				t.Errorf("%q does not decode to %q", line, text)
			}
		}
	})
}

func BenchmarkLine(b *testing.B) {
	log := open(b, io.Discard, "json", "info")
	defer log.Close()
	b.ReportAllocs()
	for b.Loop() {
		log.LogAttrs(b.Context(), slog.LevelInfo, "connection closed", slog.Uint64("id", 7), slog.String("sni", "mesh.example.com"))
	}
}
