// Package logging builds the process's logger. Logging never blocks: lines
// wait in a bounded queue, and those that do not fit are counted and reported.
//
//	log := logging.Stderr("json", "info")
//	defer log.Close()
//	log.Info("ready")
package logging

import (
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	queueLimit   = 8 << 20
	flushTimeout = 2 * time.Second
)

// Log is a logger with the queue behind it.
type Log struct {
	*slog.Logger
	queue *queue
}

// Stderr logs to standard error, and takes in what libraries write with the log
// package. The process outlives the reader of its log.
func Stderr(format, level string) *Log {
	signal.Ignore(syscall.SIGPIPE)
	log := New(os.Stderr, format, level, toJournal())
	slog.SetDefault(log.Logger)
	return log
}

// New logs to out. The format is text or json, and the level is debug, info, warn
// or error. With priorities, each line begins as systemd's journal expects.
func New(out io.Writer, format, level string, priorities bool) *Log {
	var threshold slog.Level
	_ = threshold.UnmarshalText([]byte(level)) // The flag has checked it.
	logger := func(w io.Writer) *slog.Logger {
		if priorities {
			w = priorityWriter{w}
		}
		if format == "json" {
			return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: threshold, ReplaceAttr: forJSON}))
		}
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: threshold}))
	}
	q := newQueue(out, logger(out))
	return &Log{Logger: logger(q), queue: q}
}

// forJSON gives durations in seconds, as status and the metrics do.
func forJSON(_ []string, attr slog.Attr) slog.Attr {
	switch attr.Value.Kind() {
	case slog.KindDuration:
		return slog.Float64(attr.Key, attr.Value.Duration().Seconds())
	case slog.KindAny:
		if level, ok := attr.Value.Any().(slog.Level); ok {
			return slog.String(attr.Key, level.String()) // It spares each line a json.Marshal.
		}
	}
	return attr
}

// Dropped is the number of lines lost so far.
func (l *Log) Dropped() uint64 { return l.queue.dropped.Load() }

// Close writes what is queued, and gives up after two seconds.
func (l *Log) Close() { l.queue.close(flushTimeout) }
