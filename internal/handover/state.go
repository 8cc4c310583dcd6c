package handover

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/meshgate/meshgate/internal/fdstream"
)

const (
	// batchMarker is the bytes that each batch of descriptors is attached to.
	batchMarker = "batch:"
	// maxPartReserve is how far a part's stated size is believed before its bytes come.
	maxPartReserve = 64 << 20
)

// State is all that moves to the next process, besides the listening sockets.
// An upgrade and a restart write it alike: the parts, and then the connections.
type State struct {
	Parts []Part
	// Connections is the proxy's share, and may be nil.
	Connections fdstream.Mover

	// prepared exchanges that message. It is nil unless there was a pre-copy.
	prepared func() error
}

// Part is a named blob with the sockets that belong to it. It moves only if
// both processes know its name, so an older release is never sent one.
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

func (s State) part(name string) *Part {
	if i := slices.Index(s.names(), name); i >= 0 {
		return &s.Parts[i]
	}
	return nil
}

// pending is the parts that wait to hear whether the hand-over went through.
type pending []func(bool)

func (p pending) done(succeeded bool) {
	for _, done := range p {
		if done != nil {
			done(succeeded)
		}
	}
}

// save writes the named parts and the connections. Whether it fails or not, the
// caller must tell the parts the outcome.
func (s State) save(stream fdstream.Stream, names []string, commit func() error) (moved int, parts pending, err error) {
	for _, name := range names {
		data, conns, done, err := s.part(name).Save()
		if err == nil {
			parts = append(parts, done)
			err = writePart(stream, name, data, conns)
		}
		if err != nil {
			return 0, parts, fmt.Errorf("the state of %s: %w", name, err)
		}
	}
	if err := s.finishParts(); err != nil {
		return 0, parts, err
	}
	if s.Connections == nil {
		return 0, parts, commit()
	}
	moved, err = s.Connections.Save(stream, commit)
	return moved, parts, err
}

// load reads what save wrote. It too leaves the outcome to its caller.
func (s State) load(stream fdstream.Stream, names []string, commit func() error) (taken int, parts pending, err error) {
	for _, name := range names {
		done, err := s.loadPart(stream, name)
		if err != nil {
			return 0, parts, fmt.Errorf("the state of %.100s: %w", name, err)
		}
		parts = append(parts, done)
	}
	if err := s.finishParts(); err != nil {
		return 0, parts, err
	}
	if s.Connections == nil {
		return 0, parts, commit()
	}
	taken, err = s.Connections.Load(stream, commit)
	return taken, parts, err
}

func writePart(stream fdstream.Stream, name string, data []byte, conns []syscall.Conn) error {
	fds := make([]int, len(conns))
	for i, conn := range conns {
		raw, err := conn.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return err
		}
	}
	if err := send(stream, message{Step: stepPart, Name: name, Size: int64(len(data)), Descriptors: len(fds)}); err != nil {
		return err
	}
	if _, err := stream.Write(data); err != nil {
		return err
	}
	return writeDescriptors(stream, fds)
}

func (s State) loadPart(stream fdstream.Stream, name string) (done func(bool), err error) {
	header, err := receive(stream, stepPart)
	if err != nil {
		return nil, err
	}
	if header.Name != name || header.Size < 0 {
		return nil, fmt.Errorf("a part called %.100q, of %d bytes, came in its place", header.Name, header.Size)
	}
	var data bytes.Buffer
	data.Grow(int(min(header.Size, maxPartReserve)) + bytes.MinRead)
	if _, err := io.CopyN(&data, stream, header.Size); err != nil {
		return nil, err
	}
	fds, err := readDescriptors(stream, header.Descriptors)
	if err != nil {
		return nil, err
	}
	part := s.part(name)
	if part == nil { // A later release stored it before a restart.
		return func(bool) { closeDescriptors(stream, fds) }, nil
	}
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), name)
	}
	if done, err = part.Load(data.Bytes(), files); err != nil {
		for _, file := range files {
			file.Close()
		}
	}
	return done, err
}

func writeDescriptors(stream fdstream.Stream, fds []int) error {
	for batch := range slices.Chunk(fds, fdstream.MaxSockets) {
		if err := stream.WriteSockets([]byte(batchMarker), batch); err != nil {
			return err
		}
	}
	return nil
}

func readDescriptors(stream fdstream.Stream, count int) (fds []int, err error) {
	for len(fds) < count {
		want := min(count-len(fds), fdstream.MaxSockets)
		batch, err := stream.ReadSockets(make([]byte, len(batchMarker)))
		fds = append(fds, batch...)
		if err == nil && len(batch) != want {
			err = errors.New("not all descriptors arrived; the limit on open files may be too low")
		}
		if err != nil {
			closeDescriptors(stream, fds)
			return nil, err
		}
	}
	return fds, nil
}

func closeDescriptors(stream fdstream.Stream, fds []int) {
	for _, fd := range fds {
		stream.CloseSocket(fd)
	}
}
