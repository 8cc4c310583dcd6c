package filewatch

// notifier passes on the kernel's news of files and folders.
type notifier interface {
	// watch makes paths, as they are now, the watched set. It skips one that
	// cannot be watched: polling covers it, and the next call tries again.
	watch(paths []string)
	events() <-chan event
	close()
}

type event struct {
	path string
	kind eventKind
}

type eventKind int

const (
	// eventOther only prompts a look at the files.
	eventOther eventKind = iota
	// eventWrite is a write that eventClosed will follow.
	eventWrite
	// eventClosed says that the file at the path no longer has its writer.
	eventClosed
	// eventLost says that the kernel dropped events.
	eventLost
)

// silence is the notifier of a machine that has none to spare.
type silence struct{}

func (silence) watch([]string)       {}
func (silence) events() <-chan event { return nil }
func (silence) close()               {}
