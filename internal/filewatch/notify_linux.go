package filewatch

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	writerGone  = unix.IN_CLOSE_WRITE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	inotifyMask = writerGone | unix.IN_MODIFY | unix.IN_CREATE | unix.IN_ATTRIB |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK
)

// notifier uses inotify directly, because fsnotify does not expose IN_CLOSE_WRITE, the
// only sure sign that a slow writer has finished. Its zero value never has news.
type notifier struct {
	file    *os.File
	watches map[int]string
	buffer  [16 * (unix.SizeofInotifyEvent + unix.NAME_MAX + 1)]byte
}

func (n *notifier) open() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	n.file = os.NewFile(uintptr(fd), "inotify") // It is nil after an error.
	return os.NewSyscallError("inotify_init1", err)
}

// close ends a read, and may be called from any goroutine.
func (n *notifier) close() { n.file.Close() }

// watch makes paths, as they are now, the watched set. It skips one that
// cannot be watched: polling covers it, and the next call tries again.
func (n *notifier) watch(paths []string) {
	// An inode keeps its descriptor, so a new one means that the path was replaced.
	current := make(map[int]string, len(paths))
	_ = pump.Control(n.file, func(fd int) {
		for _, path := range paths {
			if descriptor, err := unix.InotifyAddWatch(fd, path, inotifyMask); err == nil {
				current[descriptor] = path
			}
		}
		for descriptor := range n.watches {
			if _, kept := current[descriptor]; !kept {
				// This fails if the inode is gone, which has removed the watch already.
				_, _ = unix.InotifyRmWatch(fd, uint32(descriptor))
			}
		}
	})
	n.watches = current
}

// read returns the next events, or none at the deadline or without an open file.
func (n *notifier) read(deadline time.Time) (events []event) {
	_ = n.file.SetReadDeadline(deadline)
	size, _ := n.file.Read(n.buffer[:])
	// Each record is a struct inotify_event: wd, mask, cookie, len and name.
	for records := n.buffer[:size]; len(records) >= unix.SizeofInotifyEvent; {
		descriptor := int(int32(binary.NativeEndian.Uint32(records)))
		mask := binary.NativeEndian.Uint32(records[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(records[12:]))
		e := event{written: mask&unix.IN_MODIFY != 0, closed: mask&writerGone != 0, lost: mask&unix.IN_Q_OVERFLOW != 0}
		if watched, ok := n.watches[descriptor]; ok {
			e.path = filepath.Join(watched, unix.ByteSliceToString(records[unix.SizeofInotifyEvent:end]))
		}
		events = append(events, e)
		records = records[end:]
	}
	return events
}
