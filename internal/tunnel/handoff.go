package tunnel

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

const (
	// The hand-off is one line of JSON, and then each link's unacknowledged and
	// unread bytes, which as JSON would make the pause several times longer. A later
	// release may add fields, but changes the version to change a meaning.
	handOffVersion = 1
	// settleTimeout bounds the wait for the pumps to put down what they hold.
	settleTimeout = 3 * time.Second
)

var errMoved = errors.New("the link has moved to another process")

type handOff[T any] struct {
	Version int         `json:"version"`
	Links   []stored[T] `json:"links"`
	// Totals are the owner's bytes, by the side that sent them.
	Totals [2]uint64 `json:"totals,omitzero"`

	buffers [][]byte
	sockets []syscall.Conn
}

type stored[T any] struct {
	resume.Progress
	Unacked uint64 `json:"unacked,omitempty"`
	Unread  uint64 `json:"unread,omitempty"`
	// HasSocket says that the next of the descriptors is this link's.
	HasSocket   bool `json:"has_socket,omitempty"`
	SocketReset bool `json:"socket_reset,omitempty"`
	// Discarded counts the bytes that the pump dropped: the socket's, and the other end's.
	Discarded [2]uint64 `json:"discarded,omitzero"`
	About     T         `json:"about"`
}

// Save freezes the links, and returns their state with what their owner says of
// each and its totals, and their sockets. Done lets them go, or lets them carry on
// here. The links lose their streams either way, so that nothing more is acknowledged.
// Thawed is called at the end of done, or of a failure.
func Save[T any](links map[*Link]T, totals *pump.Tally, thawed func(moved bool)) (
	data []byte, sockets []syscall.Conn, done func(moved bool), err error,
) {
	for l := range links {
		l.freeze()
	}
	done = func(moved bool) {
		for l := range links {
			l.thaw(moved)
		}
		thawed(moved)
	}
	all, giveUp := handOff[T]{Version: handOffVersion}, time.Now().Add(settleTimeout)
	for l, about := range links {
		for !all.add(l, about) {
			if time.Now().After(giveUp) {
				done(false)
				return nil, nil, nil, errors.New("a tunnelled link did not come to rest")
			}
			time.Sleep(time.Millisecond)
		}
	}
	all.Totals = [2]uint64{totals[pump.Peer].Load(), totals[pump.Backend].Load()}
	header, err := json.Marshal(all)
	if err != nil {
		done(false)
		return nil, nil, nil, err
	}
	return slices.Concat(slices.Insert(all.buffers, 0, header, []byte{'\n'})...), all.sockets, done, nil
}

func (l *Link) freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frozen = true
	if l.socket != nil {
		l.socket.saved = false
		_ = l.socket.SetDeadline(time.Unix(1, 0)) // It fails only on a closed socket, which is at rest.
	}
	l.detach()
}

// add writes a frozen link down, once it is at rest. One that has failed stays behind, to be reset.
func (h *handOff[T]) add(l *Link, about T) (atRest bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, open := l.socket, l.state.Closed == 0
	switch {
	case l.state.Failure() != nil:
		return true
	case open && (s == nil || s.closing || s.busy > 0 || s.unwritten > 0 && l.writeErr() == nil):
		return false
	case open:
		s.saved = true
		h.sockets = append(h.sockets, s.raw)
	}
	discarded := [2]uint64{l.discardedBefore[0], l.state.Consumed() - l.delivered}
	if s != nil {
		discarded[0] += uint64(s.unwritten)
	}
	snapshot := l.state.Snapshot()
	h.buffers = append(h.buffers, snapshot.Unacked, snapshot.Unread)
	h.Links = append(h.Links, stored[T]{
		Progress: snapshot.Progress, Unacked: uint64(len(snapshot.Unacked)), Unread: uint64(len(snapshot.Unread)),
		HasSocket: open, SocketReset: open && l.socketReset, Discarded: discarded, About: about,
	})
	return true
}

func (l *Link) thaw(moved bool) {
	l.mu.Lock()
	l.frozen, l.moved = false, moved && l.state.Failure() == nil
	if l.moved {
		l.state.Fail(errMoved)
	}
	s := l.socket
	closing := s != nil && s.closing
	if s != nil {
		_ = s.SetDeadline(time.Time{})
	}
	l.thawed.Broadcast()
	l.detach()
	l.mu.Unlock()
	if closing {
		s.Close()
	}
}

// Loaded is a link from another process. It does nothing until [Link.Start].
type Loaded[T any] struct {
	*Link
	ID    resume.ID
	About T
	// Socket is nil if the link had closed it, and stays only to deliver its last bytes.
	Socket *net.TCPConn
}

// Load rebuilds what [Save] returned, and closes the files.
func Load[T any](data []byte, files []*os.File, totals *[2]uint64) (links []Loaded[T], err error) {
	defer func(all []*os.File) {
		for _, file := range all {
			file.Close()
		}
		if err != nil {
			Discard(links)
			links, err = nil, fmt.Errorf("the tunnelled links: %w", err)
		}
	}(files)
	var all handOff[T]
	header, rest, _ := bytes.Cut(data, []byte{'\n'})
	if err := json.Unmarshal(header, &all); err != nil {
		return nil, err
	}
	if all.Version != handOffVersion {
		return nil, fmt.Errorf("they are in format %d, and this release reads format %d", all.Version, handOffVersion)
	}
	*totals = all.Totals
	for _, from := range all.Links {
		if from.Unacked > uint64(len(rest)) || from.Unread > uint64(len(rest))-from.Unacked {
			return links, errors.New("their bytes are cut short")
		}
		unacked, unread := rest[:from.Unacked], rest[from.Unacked:][:from.Unread]
		state, err := resume.Restore(resume.Snapshot{Progress: from.Progress, Unacked: unacked, Unread: unread})
		rest = rest[from.Unacked+from.Unread:]
		if err != nil {
			return links, err
		}
		if from.HasSocket != (from.Closed == 0) || from.HasSocket && len(files) == 0 {
			return links, errors.New("one has no socket")
		}
		loaded := Loaded[T]{Link: build(state), ID: from.ID, About: from.About}
		loaded.discardedBefore, loaded.socketReset = from.Discarded, from.SocketReset
		loaded.delivered = state.Consumed() - min(from.Discarded[1], state.Consumed())
		if from.HasSocket {
			if loaded.Socket, err = tcpConn(files[0]); err != nil {
				return links, err
			}
			files = files[1:]
		}
		links = append(links, loaded)
	}
	return links, nil
}

func tcpConn(file *os.File) (*net.TCPConn, error) {
	conn, err := net.FileConn(file)
	tcp, ok := conn.(*net.TCPConn)
	if err == nil && !ok {
		err = errors.Join(errors.New("a descriptor is not a TCP socket"), conn.Close())
	}
	return tcp, err
}

// Discard lets go of links that were never started, and leaves their connections unharmed.
func Discard[T any](links []Loaded[T]) {
	for _, l := range links {
		if l.Socket != nil {
			l.Socket.Close()
		}
	}
}
