//go:build !linux

package filewatch

import (
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"
)

type portableNotifier struct {
	watcher *fsnotify.Watcher
	out     chan event
	done    chan struct{}
	reader  sync.WaitGroup
}

func newNotifier() (notifier, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	n := &portableNotifier{watcher: watcher, out: make(chan event, 64), done: make(chan struct{})}
	n.reader.Go(n.read)
	return n, nil
}

func (n *portableNotifier) events() <-chan event { return n.out }

func (n *portableNotifier) close() {
	n.watcher.Close()
	close(n.done)
	n.reader.Wait()
}

// watch ignores errors: a path may be missing, and polling covers it.
func (n *portableNotifier) watch(paths []string) {
	watched := n.watcher.WatchList()
	for _, path := range watched {
		if !slices.Contains(paths, path) {
			_ = n.watcher.Remove(path)
		}
	}
	for _, path := range paths {
		if !slices.Contains(watched, path) {
			_ = n.watcher.Add(path)
		}
	}
}

func (n *portableNotifier) read() {
	for {
		var e event
		select {
		case <-n.done:
			return
		case <-n.watcher.Errors:
			e.kind = eventLost
		case news := <-n.watcher.Events:
			e.path = news.Name
			if news.Has(fsnotify.Write) {
				e.kind = eventWrite
			}
		}
		// On Windows, Add waits for the goroutine that sends the events, so
		// blocking here could deadlock. A full queue prompts a look anyway.
		select {
		case n.out <- e:
		default:
		}
	}
}
