package filewatch

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	writerGone  = unix.IN_CLOSE_WRITE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	inotifyMask = writerGone | unix.IN_MODIFY | unix.IN_CREATE | unix.IN_ATTRIB |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK
)

// inotify uses the system calls directly, because fsnotify does not expose
// IN_CLOSE_WRITE, the only sure sign that a slow writer has finished.
type inotify struct {
	fd     int
	file   *os.File
	out    chan event
	done   chan struct{}
	reader sync.WaitGroup

	mu      sync.Mutex
	watches map[int]string
}

func newNotifier() (notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return notifier{}, os.NewSyscallError("inotify_init1", err)
	}
	n := &inotify{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), out: make(chan event), done: make(chan struct{})}
	n.reader.Go(n.read)
	return notifier{n.out, n.watch, n.close}, nil
}

func (n *inotify) close() {
	close(n.done)
	n.file.Close()
	n.reader.Wait()
}

func (n *inotify) watch(paths []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// An inode keeps its descriptor, so a new one means that the path was replaced.
	current := make(map[int]string, len(paths))
	for _, path := range paths {
		if descriptor, err := unix.InotifyAddWatch(n.fd, path, inotifyMask); err == nil {
			current[descriptor] = path
		}
	}
	for descriptor := range n.watches {
		if _, kept := current[descriptor]; !kept {
			// This fails if the inode is gone, which has removed the watch already.
			_, _ = unix.InotifyRmWatch(n.fd, uint32(descriptor))
		}
	}
	n.watches = current
}

func (n *inotify) read() {
	buffer := make([]byte, 16*(unix.SizeofInotifyEvent+unix.NAME_MAX+1))
	for {
		size, err := n.file.Read(buffer)
		if err != nil {
			return
		}
		for records := buffer[:size]; len(records) >= unix.SizeofInotifyEvent; {
			var e event
			e, records = n.decode(records)
			select {
			case n.out <- e:
			case <-n.done:
				return
			}
		}
	}
}

// decode reads one struct inotify_event: wd, mask, cookie, len and name.
func (n *inotify) decode(records []byte) (e event, rest []byte) {
	descriptor := int(int32(binary.NativeEndian.Uint32(records)))
	mask := binary.NativeEndian.Uint32(records[4:])
	end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(records[12:]))

	n.mu.Lock()
	if watched, ok := n.watches[descriptor]; ok {
		e.path = filepath.Join(watched, unix.ByteSliceToString(records[unix.SizeofInotifyEvent:end]))
	}
	n.mu.Unlock()

	e.lost = mask&unix.IN_Q_OVERFLOW != 0
	e.written = mask&unix.IN_MODIFY != 0
	e.closed = mask&writerGone != 0
	return e, records[end:]
}
