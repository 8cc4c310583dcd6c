// Package logging builds the process's logger. Logging never blocks: lines
// wait in a bounded queue, and those that do not fit are counted and reported.
//
//	log, err := logging.Stderr("json", "info")
//	defer log.Close()
//	log.Info("ready")
package logging

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	queueLimit   = 8 << 20
	flushTimeout = 2 * time.Second
)

var levels = map[string]slog.Level{
	"debug": slog.LevelDebug, "": slog.LevelInfo, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

// Log is a logger with the queue behind it.
type Log struct {
	*slog.Logger
	queue *queue
}

// Stderr logs to standard error, and takes in what libraries write with the log
// package. The process outlives the reader of its log.
func Stderr(format, level string) (*Log, error) {
	signal.Ignore(syscall.SIGPIPE)
	log, err := newLog(os.Stderr, format, level, toJournal())
	if err == nil {
		slog.SetDefault(log.Logger)
	}
	return log, err
}

// New logs to out. The format is text or json, and the level is debug, info,
// warn or error; empty means text and info.
func New(out io.Writer, format, level string) (*Log, error) { return newLog(out, format, level, false) }

func newLog(out io.Writer, format, level string, priorities bool) (*Log, error) {
	threshold, known := levels[strings.ToLower(level)]
	if !known {
		return nil, fmt.Errorf("--log-level %.100q: use debug, info, warn or error", level)
	}
	var logger func(io.Writer) *slog.Logger
	options := &slog.HandlerOptions{Level: threshold}
	switch strings.ToLower(format) {
	case "", "text":
		logger = func(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, options)) }
	case "json":
		options.ReplaceAttr = forJSON
		logger = func(w io.Writer) *slog.Logger { return slog.New(slog.NewJSONHandler(w, options)) }
	default:
		return nil, fmt.Errorf("--log-format %.100q: use text or json", format)
	}
	if plain := logger; priorities {
		logger = func(w io.Writer) *slog.Logger { return plain(priorityWriter{w}) }
	}
	q := newQueue(out, queueLimit, func(w io.Writer, dropped uint64) {
		logger(w).Error("log lines were dropped because the log's reader did not keep up", "dropped", dropped)
	})
	return &Log{Logger: logger(q), queue: q}, nil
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
