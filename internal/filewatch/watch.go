// Package filewatch reports when files have changed and stopped changing.
//
// It follows names, not inodes, so it sees a write in place, an editor's
// rename, a ConfigMap's symlink swap and a replaced folder alike. On Linux,
// the kernel's notifications make it prompt. It polls as well, for the file
// systems and machines that give none.
package filewatch

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

// patience says how long files must stay unchanged before they count as whole.
type patience struct {
	// replaced applies to a rename or symlink swap, which is whole at once.
	replaced time.Duration
	// written applies to a file that may be written in several goes.
	written time.Duration
	// open applies while a writer still has the file open (Linux only).
	open time.Duration
	// poll is the time between looks when no notification comes.
	poll time.Duration
}

var defaultPatience = patience{
	replaced: 250 * time.Millisecond,
	written:  time.Second,
	open:     10 * time.Second,
	poll:     time.Second,
}

// coalesce keeps a busy neighbour in the folder from costing a look per event.
const coalesce = 50 * time.Millisecond

// event prompts a look at the files. It may also say that a writer has written to
// the file at path, that it has gone, or that the kernel dropped events.
type event struct {
	path                  string
	written, closed, lost bool
}

// Watcher watches a set of files, which need not exist.
type Watcher struct {
	logger       *slog.Logger
	patience     patience
	openNotifier func(*notifier) error

	files []file
	// writers holds the files that were written to and not yet closed.
	writers map[string]bool
	// changedAt is the time of the last change not yet reported, or zero.
	changedAt time.Time
	// gradual is true if that change may have more to come.
	gradual bool
}

// New notes the present state of the files and holds no resource. Call it
// before reading them, so that a change between the read and Run is not missed.
func New(paths []string, logger *slog.Logger) *Watcher {
	w := &Watcher{logger: logger, patience: defaultPatience, openNotifier: (*notifier).open, writers: map[string]bool{}}
	for _, path := range paths {
		w.files = append(w.files, inspect(path))
	}
	return w
}

// Run calls changed each time the files have changed and then stayed as they
// are; a removal is a change too. It returns when ctx ends.
func (w *Watcher) Run(ctx context.Context, changed func()) {
	var news notifier
	if err := w.openNotifier(&news); err != nil {
		w.logger.Warn("no file notifications, so polling for changes", "error", err)
	}
	defer news.close()
	context.AfterFunc(ctx, news.close)
	for notified := false; ctx.Err() == nil; notified = w.await(ctx, &news) {
		// Watching comes first, so that no change falls between it and the look.
		news.watch(w.places())
		w.look(notified)
		if w.settled() {
			changed()
		}
	}
}

// await returns when the next look is due, and reports whether a notification prompted it.
func (w *Watcher) await(ctx context.Context, news *notifier) (notified bool) {
	due := time.Now().Add(w.patience.poll)
	if !w.changedAt.IsZero() {
		due = time.Now().Add(min(w.quietLeft(), w.patience.replaced))
	}
	for events := news.read(due); len(events) > 0; events = news.read(due) {
		if !notified {
			notified, due = true, time.Now().Add(coalesce)
		}
		for _, e := range events {
			w.note(e)
		}
	}
	resource.Sleep(ctx, time.Until(due)) // Without notifications, nothing has waited yet.
	return notified
}

// places lists where a change to a file shows. The target itself is among
// them for a file that is mounted alone, whose folder hears nothing.
func (w *Watcher) places() []string {
	var places []string
	for _, f := range w.files {
		places = append(places, f.folder, filepath.Dir(f.target), f.target)
	}
	slices.Sort(places)
	return slices.Compact(places)
}

func (w *Watcher) note(e event) {
	switch {
	case e.lost:
		clear(w.writers)
	case e.written && w.isTarget(e.path):
		w.writers[e.path] = true
		w.changedAt, w.gradual = time.Now(), true
	case e.closed && w.writers[e.path]:
		delete(w.writers, e.path)
		w.changedAt = time.Now()
	}
}

func (w *Watcher) isTarget(path string) bool {
	return slices.ContainsFunc(w.files, func(f file) bool { return f.target == path })
}

// look compares the files with how they last were. A change that came with no
// notification could be of any kind, so it counts as gradual.
func (w *Watcher) look(notified bool) {
	for i, before := range w.files {
		now := inspect(before.path)
		w.files[i] = now
		if !now.same(before) {
			w.changedAt = time.Now()
			w.gradual = w.gradual || !notified || !now.replaces(before)
		}
	}
	maps.DeleteFunc(w.writers, func(path string, _ bool) bool { return !w.isTarget(path) })
}

// settled reports, once, that a change has been followed by enough quiet.
func (w *Watcher) settled() bool {
	if w.changedAt.IsZero() || w.quietLeft() > 0 {
		return false
	}
	w.changedAt, w.gradual = time.Time{}, false
	clear(w.writers)
	return true
}

func (w *Watcher) quietLeft() time.Duration {
	quiet := w.patience.replaced
	if len(w.writers) > 0 {
		quiet = w.patience.open
	} else if w.gradual {
		quiet = w.patience.written
	}
	return time.Until(w.changedAt.Add(quiet))
}
