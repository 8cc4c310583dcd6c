package resume

import (
	"encoding/binary"
	"fmt"
)

// AckAfter is below MinWindow, so a sender with the smallest buffer never waits for an acknowledgement that is not due.
const AckAfter = MinWindow / 2

// stream is what holds only while one stream is attached.
type stream struct {
	epoch uint64 // zero for none

	// header gathers a frame, and dataLeft is what remains of its bytes.
	header           [statusSize]byte
	gathered         int
	dataLeft         int
	heardStatus      bool
	sent, peerLimit  uint64
	sentEnd, aborted bool
	// mustConfirm says that the other end has lowered its limit, and waits to hear so.
	mustConfirm bool

	// The last status that this end sent.
	sentStatus      bool
	reported, limit uint64
	flags           byte
	// promised is the highest limit that the other end may still be acting on.
	promised uint64
	lowering bool
}

// Receive takes a stream's next bytes, cut anywhere. What the protocol forbids fails the link.
func (s *State) Receive(epoch uint64, p []byte) {
	c := &s.stream
	for len(p) > 0 && epoch == c.epoch && s.failure == nil {
		if n := min(c.dataLeft, len(p)); n > 0 {
			if s.Closed == 0 {
				s.unread.push(p[:n])
			}
			s.Received += uint64(n)
			c.dataLeft -= n
			p = p[n:]
			continue
		}
		if c.gathered == 0 {
			c.header[0] = p[0]
		}
		kind := int(c.header[0])
		if kind == 0 || kind >= len(headerSizes) {
			s.Fail(fmt.Errorf("%w: a frame of kind %d", ErrProtocol, kind))
			return
		}
		n := copy(c.header[c.gathered:headerSizes[kind]], p)
		c.gathered += n
		p = p[n:]
		if c.gathered == headerSizes[kind] {
			c.gathered = 0
			s.failure = s.receiveFrame(kind, c.header[1:])
		}
	}
}

func (s *State) receiveFrame(kind int, fields []byte) error {
	c := &s.stream
	switch {
	case kind == frameAbort:
		c.aborted = true
		return ErrAborted
	case kind == frameStatus:
		return s.receiveStatus(binary.BigEndian.Uint64(fields), binary.BigEndian.Uint64(fields[8:]), fields[16])
	case !c.heardStatus || !c.sentStatus:
		return fmt.Errorf("%w: a frame before the offsets were exchanged", ErrProtocol)
	case s.PeerEnd != 0:
		return fmt.Errorf("%w: a frame after its end", ErrProtocol)
	case kind == frameEnd:
		if how := Ending(fields[0]); how == Clean || how == Reset {
			s.PeerEnd = how
			return nil
		}
		return fmt.Errorf("%w: an end of kind %d", ErrProtocol, fields[0])
	}
	c.dataLeft = int(binary.BigEndian.Uint16(fields))
	if s.Received+uint64(c.dataLeft) > c.promised {
		return fmt.Errorf("%w: data past the limit of %d", ErrProtocol, c.promised)
	}
	return nil
}

func (s *State) receiveStatus(received, limit uint64, flags byte) error {
	c := &s.stream
	if !c.heardStatus {
		c.sent = s.Written() // Any of it may have gone out on an earlier stream.
	}
	if received < s.Acked || received > c.sent {
		return fmt.Errorf("%w: offset %d is outside the buffer, which runs from %d to %d", ErrProtocol, received, s.Acked, c.sent)
	}
	if flags&flagSawEnd != 0 && (s.End == 0 || received != s.Written()) || flags&flagSawClose != 0 && s.Closed == 0 {
		return fmt.Errorf("%w: it has seen an end that was never sent", ErrProtocol)
	}
	if !c.heardStatus {
		c.heardStatus, c.sent = true, received
		s.Streams++
	}
	s.unacked.drop(int(received - s.Acked))
	s.Acked = received
	c.mustConfirm = c.mustConfirm || limit < c.peerLimit
	c.peerLimit = limit
	s.EndSeen = s.EndSeen || flags&flagSawEnd != 0
	s.CloseSeen = s.CloseSeen || flags&flagSawClose != 0
	switch {
	case flags&flagReset != 0:
		s.PeerClosed = Reset
	case flags&flagClosed != 0:
		s.PeerClosed = Clean
	}
	if flags&flagLowered != 0 {
		c.lowering, c.promised = false, c.limit
	}
	return nil
}

// Pending reports whether Output would return anything.
func (s *State) Pending() bool {
	c := &s.stream
	if c.epoch == 0 || s.failure != nil {
		return c.epoch != 0 && !c.aborted
	}
	return s.statusDue() || s.sendable() > 0 || s.endDue()
}

// Output fills buffer, which must have room for 64 bytes, with what is to be sent next.
func (s *State) Output(epoch uint64, buffer []byte) []byte {
	c, out := &s.stream, buffer[:0]
	if epoch != c.epoch || !s.Pending() {
		return nil
	}
	if s.failure != nil {
		c.aborted = true
		return append(out, frameAbort)
	}
	if s.statusDue() {
		out = s.appendStatus(out)
	}
	room := len(buffer) - len(out) - headerSizes[frameData] - headerSizes[frameEnd]
	if n := min(s.sendable(), room); n > 0 {
		out = binary.BigEndian.AppendUint16(append(out, frameData), uint16(n))
		out = out[:len(out)+s.unacked.peek(out[len(out):][:n], int(c.sent-s.Acked))]
		c.sent += uint64(n)
	}
	if s.endDue() {
		c.sentEnd = true
		out = append(out, frameEnd, byte(s.End))
	}
	return out
}

func (s *State) sendable() int {
	c := &s.stream
	if !c.heardStatus || s.PeerClosed != 0 {
		return 0
	}
	return int(min(max(min(c.peerLimit, s.Written()), c.sent)-c.sent, maxData))
}

func (s *State) endDue() bool {
	c := &s.stream
	return c.heardStatus && s.End != 0 && !s.EndSeen && !c.sentEnd && c.sent == s.Written()
}

func (s *State) statusDue() bool {
	c, limit := &s.stream, s.nextLimit()
	return !c.sentStatus || c.mustConfirm || c.flags != s.flags() || s.Received-c.reported >= AckAfter ||
		limit < c.limit || limit-c.limit >= uint64(s.window/4)
}

// nextLimit lowers the limit once at a time, so that each confirmation has one meaning.
func (s *State) nextLimit() uint64 {
	limit := s.Consumed() + uint64(s.window)
	if s.stream.lowering {
		return max(limit, s.stream.limit)
	}
	return limit
}

func (s *State) flags() (flags byte) {
	if s.PeerEnd != 0 {
		flags |= flagSawEnd
	}
	if s.PeerClosed != 0 {
		flags |= flagSawClose
	}
	return flags | [...]byte{Clean: flagClosed, Reset: flagReset}[s.Closed]
}

func (s *State) appendStatus(out []byte) []byte {
	c, limit := &s.stream, s.nextLimit()
	c.lowering = c.lowering || limit < c.limit
	c.promised = max(c.promised, limit)
	c.sentStatus = true
	c.reported, c.limit, c.flags = s.Received, limit, s.flags()
	flags := c.flags
	if c.mustConfirm {
		flags, c.mustConfirm = flags|flagLowered, false
	}
	out = binary.BigEndian.AppendUint64(append(out, frameStatus), s.Received)
	return append(binary.BigEndian.AppendUint64(out, limit), flags)
}
