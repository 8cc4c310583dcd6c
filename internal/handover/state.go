package handover

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	// maxSockets is the most descriptors that one write may carry. The kernel allows 253.
	maxSockets = 250
	// batchMarker is the bytes that each batch of descriptors is attached to.
	batchMarker = "batch:"
	// maxPartReserve is how far a part's stated size is believed before its bytes come.
	maxPartReserve = 64 << 20
)

// State is all that moves to the next process, besides the listening sockets.
// An upgrade and a restart write it alike: the parts, and then the connections.
type State struct {
	Parts []Part
	// Connections may be nil, if it is in both processes.
	Connections Connections
	// Count, where Connections is nil, says how many connections the parts have just saved or loaded.
	Count func() int
}

// Connections is the proxy, as a hand-over sees it.
type Connections interface {
	// CanMove says why connections can neither leave nor arrive, or returns nil.
	CanMove() error
	// Freeze stops all traffic. Thaw then either lets the connections go unharmed,
	// because they have moved, or carries on with nothing lost.
	Freeze() (snapshot Snapshot, thaw func(moved bool), err error)
	// Restore rebuilds the connections, and does no I/O on them.
	Restore(Snapshot) error
}

// medium carries bytes and descriptors: over the channel to a process that is running,
// or through a spool to one that has yet to start. What WriteSockets wrote must be
// read by one ReadSockets of the same length.
type medium interface {
	io.ReadWriter
	// WriteSockets writes data, which is not empty, with the descriptors attached. They stay open here.
	WriteSockets(data []byte, sockets []int) error
	// ReadSockets fills data, and returns the descriptors attached to it even if it fails.
	ReadSockets(data []byte) ([]int, error)
	// CloseSockets closes descriptors that ReadSockets returned.
	CloseSockets([]int)
}

// Part is a named blob with the sockets that belong to it. It moves only if
// both processes know its name.
//
// An error from either function fails the whole hand-over. Done may be nil.
type Part struct {
	Name string
	// Save stops using the sockets. Done then either closes them, without a
	// shutdown, because they have moved, or resumes.
	Save func() (data []byte, conns []syscall.Conn, done func(moved bool), err error)
	// Load owns the files unless it fails. It does no I/O on them until done says
	// that they are this process's. If they are not, done only closes them.
	Load func(data []byte, files []*os.File) (done func(committed bool), err error)
}

func (s State) canMove() error {
	if s.Connections == nil {
		return nil
	}
	return s.Connections.CanMove()
}

func (s State) names() (names []string) {
	for _, part := range s.Parts {
		names = append(names, part.Name)
	}
	return names
}

// known returns those of the names that this process has a part for.
func (s State) known(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(s.names(), name) })
}

// pending is all that waits to hear whether the hand-over went through.
type pending []func(bool)

func (p pending) done(succeeded bool) {
	for _, done := range p {
		if done != nil {
			done(succeeded)
		}
	}
}

// save freezes and writes the named parts, and then the connections, which it counts.
// Whether it fails or not, the caller must tell what is frozen the outcome.
func (s State) save(via medium, names []string) (moved int, frozen pending, err error) {
	for _, name := range names {
		data, conns, done, err := s.Parts[slices.Index(s.names(), name)].Save()
		if err == nil {
			frozen = append(frozen, done)
			err = writePart(via, name, data, conns)
		}
		if err != nil {
			return 0, frozen, fmt.Errorf("the state of %s: %w", name, err)
		}
	}
	if s.Connections == nil {
		return s.Count(), frozen, nil
	}
	snapshot, thaw, err := s.Connections.Freeze()
	if err != nil {
		return 0, frozen, err
	}
	frozen = slices.Insert(frozen, 0, thaw) // First, as a part may need the proxy.
	return len(snapshot.Connections), frozen, writeSnapshot(via, snapshot)
}

// load reads what save wrote. It too leaves the outcome to its caller.
func (s State) load(via medium, names []string) (taken int, loaded pending, err error) {
	if err := s.canMove(); err != nil {
		return 0, nil, err
	}
	for _, name := range names {
		done, err := s.loadPart(via, name)
		if err != nil {
			return 0, loaded, fmt.Errorf("the state of %.100s: %w", name, err)
		}
		loaded = append(loaded, done)
	}
	if s.Connections == nil {
		return s.Count(), loaded, nil
	}
	snapshot, err := readSnapshot(via)
	if err != nil {
		return 0, loaded, fmt.Errorf("reading the connections: %w", err)
	}
	return len(snapshot.Connections), loaded, s.Connections.Restore(snapshot)
}

func writePart(via medium, name string, data []byte, conns []syscall.Conn) error {
	fds := make([]int, len(conns))
	for i, conn := range conns {
		err := pump.Control(conn, func(fd int) { fds[i] = fd })
		if err != nil {
			return err
		}
	}
	if err := send(via, message{Step: stepPart, Name: name, Size: int64(len(data)), Descriptors: len(fds)}); err != nil {
		return err
	}
	if _, err := via.Write(data); err != nil {
		return err
	}
	return writeDescriptors(via, fds)
}

func (s State) loadPart(via medium, name string) (done func(bool), err error) {
	header, err := receive(via, stepPart)
	if err != nil {
		return nil, err
	}
	if header.Name != name || header.Size < 0 {
		return nil, fmt.Errorf("a part called %.100q, of %d bytes, came in its place", header.Name, header.Size)
	}
	var data bytes.Buffer
	data.Grow(int(min(header.Size, maxPartReserve)) + bytes.MinRead)
	if _, err := io.CopyN(&data, via, header.Size); err != nil {
		return nil, err
	}
	fds, err := readDescriptors(via, header.Descriptors)
	if err != nil {
		return nil, err
	}
	at := slices.Index(s.names(), name)
	if at < 0 { // A later release stored it before a restart.
		return func(bool) { via.CloseSockets(fds) }, nil
	}
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), name)
	}
	done, err = s.Parts[at].Load(data.Bytes(), files)
	if err != nil {
		for _, file := range files {
			file.Close()
		}
	}
	return done, err
}

func writeDescriptors(via medium, fds []int) error {
	for batch := range slices.Chunk(fds, maxSockets) {
		if err := via.WriteSockets([]byte(batchMarker), batch); err != nil {
			return err
		}
	}
	return nil
}

func readDescriptors(via medium, count int) (fds []int, err error) {
	for len(fds) < count {
		want := min(count-len(fds), maxSockets)
		batch, err := via.ReadSockets(make([]byte, len(batchMarker)))
		fds = append(fds, batch...)
		if err == nil && len(batch) != want {
			err = errors.New("not all descriptors arrived; the limit on open files may be too low")
		}
		if err != nil {
			via.CloseSockets(fds)
			return nil, err
		}
	}
	return fds, nil
}
