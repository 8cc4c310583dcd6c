// Package resume is one end of a link that outlives its streams: a state
// machine with no I/O, no clock and no lock. internal/tunnel/protocol.md gives the
// protocol.
//
// The socket's side calls Write, CloseWrite, Peek, Consume and Close. The
// stream's side calls Attach, and then Receive and Output (frames.go) with the
// same epoch; once a later epoch is attached, those calls do nothing. What must
// outlive the process is a [Snapshot].
package resume

import (
	"cmp"
	"errors"
)

// MinWindow is the room that each direction always has.
const MinWindow = 16 << 10

// The ways in which a link fails.
var (
	ErrProtocol = errors.New("the other end broke the link's protocol")
	ErrAborted  = errors.New("the other end gave the link up")
)

// Progress is what an end knows of its link, apart from the bytes themselves.
// Its JSON is part of the hand-off format.
type Progress struct {
	ID ID `json:"id"`
	// Epoch is the newest that was asked for or accepted.
	Epoch uint64 `json:"epoch"`
	// Streams counts those on which the two ends have met.
	Streams uint64 `json:"streams"`
	// Acked counts the bytes that the other end has, and Received those that this one has.
	Acked    uint64 `json:"acked"`
	Received uint64 `json:"received"`
	// End follows the last byte written here, and PeerEnd the last one received.
	End     Ending `json:"end,omitempty"`
	PeerEnd Ending `json:"peer_end,omitempty"`
	// Closed and PeerClosed say which ends take no more bytes.
	Closed     Ending `json:"closed,omitempty"`
	PeerClosed Ending `json:"peer_closed,omitempty"`
	// EndSeen and CloseSeen say that the other end knows of End and Closed.
	EndSeen   bool `json:"end_seen,omitempty"`
	CloseSeen bool `json:"close_seen,omitempty"`
}

// Snapshot is all that a link needs to go on in another process.
type Snapshot struct {
	Progress
	Unacked, Unread []byte
}

// State is one end of a link. Read its Progress, but do not change it.
type State struct {
	Progress
	unacked, unread queue
	window          int
	failure         error
	stream          stream
}

// New returns a link that has no stream yet.
func New(id ID) *State { return &State{Progress: Progress{ID: id}, window: MinWindow} }

// Restore returns the link that a snapshot describes, without a stream.
func Restore(from Snapshot) (*State, error) {
	if uint64(len(from.Unread)) > from.Received || max(from.End, from.PeerEnd, from.Closed, from.PeerClosed) > Reset ||
		max(from.Acked, from.Received) > 1<<62 {
		return nil, errors.New("a link's stored state contradicts itself")
	}
	s := &State{Progress: from.Progress, window: MinWindow}
	s.unacked.push(from.Unacked)
	s.unread.push(from.Unread)
	return s, nil
}

// Snapshot copies the link. Detach first, or the copy is soon out of date.
func (s *State) Snapshot() Snapshot { return Snapshot{s.Progress, s.unacked.bytes(), s.unread.bytes()} }

// Request returns the site's next request. The present stream, if any, stays attached.
func (s *State) Request() Request {
	s.Epoch++
	return Request{Open: s.Streams == 0, ID: s.ID, Epoch: s.Epoch}
}

// Accept attaches the stream of a request at the gateway, unless a newer one has come.
func (s *State) Accept(epoch uint64) bool {
	if epoch <= s.Epoch {
		return false
	}
	s.Epoch = epoch
	return s.Attach(epoch)
}

// Attach moves the link to the stream of the newest request, and reports whether epoch is that one.
func (s *State) Attach(epoch uint64) bool {
	if epoch != s.Epoch || epoch == s.stream.epoch {
		return false
	}
	s.stream = stream{epoch: epoch}
	return true
}

// Detach forgets the stream, and with it all that was promised on it.
func (s *State) Detach() { s.stream = stream{} }

// Written counts all the bytes that were given to Write.
func (s *State) Written() uint64 { return s.Acked + uint64(s.unacked.size) }

// Unacked counts the bytes that are kept until the other end has them.
func (s *State) Unacked() int { return s.unacked.size }

// Wanted returns how large Unacked may usefully be: more could not be sent yet.
func (s *State) Wanted() int {
	return int(min(max(s.stream.peerLimit, s.Acked+MinWindow)-s.Acked, 1<<30))
}

// Write adds bytes to send. The caller bounds them.
func (s *State) Write(p []byte) {
	if s.End == 0 && s.PeerClosed == 0 {
		s.unacked.push(p)
	}
}

// CloseWrite ends this direction after the bytes already written.
func (s *State) CloseWrite() { s.End = cmp.Or(s.End, Clean) }

// Close says that this end takes no more bytes. Those that it wrote are still delivered.
func (s *State) Close(how Ending) {
	if s.Closed != 0 {
		return
	}
	s.Closed = how
	s.End = cmp.Or(s.End, how)
	s.unread.drop(s.unread.size)
}

// Unread counts the bytes that have been received and not consumed.
func (s *State) Unread() int { return s.unread.size }

// Peek copies unread bytes, and leaves them unread.
func (s *State) Peek(p []byte) int { return s.unread.peek(p, 0) }

// Consume frees the first n unread bytes.
func (s *State) Consume(n int) { s.unread.drop(n) }

// Consumed counts all the bytes that were received and are no longer held.
func (s *State) Consumed() uint64 { return s.Received - uint64(s.unread.size) }

// SetWindow sets how many unread bytes the other end is invited to send.
func (s *State) SetWindow(size int) { s.window = max(size, MinWindow) }

// Reserved is the most that Unread can become through what has been promised.
// After a window is lowered, it falls once the other end has agreed.
func (s *State) Reserved() int { return int(max(s.stream.promised, s.Received) - s.Consumed()) }

// Fail gives the link up, and tells the other end if a stream is attached. The first cause stands.
func (s *State) Fail(cause error) { s.failure = cmp.Or(s.failure, cause) }

// Failure returns why the link was given up, or nil.
func (s *State) Failure() error { return s.failure }

// Over reports that the link needs no stream any more, once Output has nothing left.
func (s *State) Over() bool {
	return s.failure != nil || s.PeerClosed != 0 && (s.PeerEnd != 0 || s.Closed != 0) || s.CloseSeen && s.EndSeen
}
