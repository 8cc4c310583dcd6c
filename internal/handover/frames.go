package handover

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A snapshot starts with "MGHO" and a 16-bit version. Frames follow, each a 32-bit
// payload length, a 16-bit count of the descriptors attached to that header, and a
// payload, which is one gob-encoded piece of the snapshot. An empty frame ends it. Numbers are big-endian.
const (
	snapshotMagic    = "MGHO"
	snapshotVersion  = 1
	frameHeaderSize  = 6
	maxFrameCounters = 4096
	maxFrameBackends = 4096
	// A frame is closed once it has frameBytes pending. A connection has at
	// most about a megabyte each way, so maxFrameSize is never reached.
	frameBytes   = 1 << 20
	maxFrameSize = 16 << 20
)

// writeSnapshot sends a snapshot. The descriptors stay open here.
func writeSnapshot(via medium, snapshot Snapshot) error {
	if _, err := via.Write(binary.BigEndian.AppendUint16([]byte(snapshotMagic), snapshotVersion)); err != nil {
		return err
	}
	frames := []Snapshot{{LastID: snapshot.LastID}}
	for counters := range slices.Chunk(snapshot.Counters, maxFrameCounters) {
		frames = append(frames, Snapshot{Counters: counters})
	}
	for backends := range slices.Chunk(snapshot.Backends, maxFrameBackends) {
		frames = append(frames, Snapshot{Backends: backends})
	}
	for rest := snapshot.Connections; len(rest) > 0; {
		n := frameLength(rest)
		frames = append(frames, Snapshot{Connections: rest[:n]})
		rest = rest[n:]
	}
	var payload bytes.Buffer // Shared by the frames, as fresh memory is much of the pause.
	for _, frame := range frames {
		if err := writeFrame(via, &payload, frame); err != nil {
			return err
		}
	}
	_, err := via.Write(make([]byte, frameHeaderSize))
	return err
}

func frameLength(connections []Connection) (n int) {
	for size := 0; n < min(len(connections), maxSockets/2) && size < frameBytes; n++ {
		pending := &connections[n].Pair.Pending
		size += len(pending[peer]) + len(pending[backend])
	}
	return n
}

func writeFrame(via medium, payload *bytes.Buffer, piece Snapshot) error {
	payload.Reset()
	if err := gob.NewEncoder(payload).Encode(piece); err != nil {
		return err
	}
	var sockets []int
	for i := range piece.Connections {
		sockets = append(sockets, piece.Connections[i].Sockets()...)
	}
	header := binary.BigEndian.AppendUint32(nil, uint32(payload.Len()))
	if err := via.WriteSockets(binary.BigEndian.AppendUint16(header, uint16(len(sockets))), sockets); err != nil {
		return err
	}
	_, err := via.Write(payload.Bytes())
	return err
}

// readSnapshot receives a snapshot, and nothing past its end. If it fails, it closes
// the descriptors that it has received.
func readSnapshot(via medium) (Snapshot, error) {
	if err := readPreamble(via); err != nil {
		return Snapshot{}, err
	}
	var whole Snapshot
	var received []int
	var connections [][]Connection // Joined once, as growing a slice this large is slow.
	var payload bytes.Buffer
	for {
		piece, sockets, err := readFrame(via, &payload)
		received = append(received, sockets...)
		if err != nil {
			via.CloseSockets(received)
			return Snapshot{}, err
		}
		if piece == nil {
			whole.Connections = slices.Concat(connections...)
			return whole, nil
		}
		whole.LastID = max(whole.LastID, piece.LastID)
		whole.Counters = append(whole.Counters, piece.Counters...)
		whole.Backends = append(whole.Backends, piece.Backends...)
		connections = append(connections, piece.Connections)
	}
}

func readPreamble(via medium) error {
	var preamble [len(snapshotMagic) + 2]byte
	if _, err := io.ReadFull(via, preamble[:]); err != nil {
		return err
	}
	if string(preamble[:len(snapshotMagic)]) != snapshotMagic {
		return errors.New("this is not a meshgate hand-over")
	}
	if found := binary.BigEndian.Uint16(preamble[len(snapshotMagic):]); found == 0 || found > snapshotVersion {
		return fmt.Errorf("the hand-over has format version %d, and this release reads up to version %d", found, snapshotVersion)
	}
	return nil
}

// readFrame returns a nil piece at the end of the snapshot.
func readFrame(via medium, payload *bytes.Buffer) (piece *Snapshot, sockets []int, err error) {
	var header [frameHeaderSize]byte
	sockets, err = via.ReadSockets(header[:])
	if err != nil {
		return nil, sockets, err
	}
	size, announced := binary.BigEndian.Uint32(header[:]), int(binary.BigEndian.Uint16(header[4:]))
	switch {
	case announced != len(sockets):
		return nil, sockets, fmt.Errorf("%d of %d descriptors arrived; the limit on open files may be too low", len(sockets), announced)
	case size > maxFrameSize:
		return nil, sockets, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrameSize)
	case size == 0 && announced == 0:
		return nil, nil, nil
	}
	payload.Grow(int(size))
	encoded := payload.AvailableBuffer()[:size]
	if _, err := io.ReadFull(via, encoded); err != nil {
		return nil, sockets, err
	}
	piece = &Snapshot{}
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(piece); err != nil {
		return nil, sockets, fmt.Errorf("decoding a frame: %w", err)
	}
	return piece, sockets, shareOut(sockets, piece.Connections)
}

func shareOut(sockets []int, connections []Connection) error {
	for i := range connections {
		c := &connections[i]
		if err := c.check(); err != nil {
			return fmt.Errorf("connection %d: %w", c.ID, err)
		}
		n := copy(c.Sockets(), sockets)
		if n < len(c.Sockets()) {
			return fmt.Errorf("connection %d came without its descriptors", c.ID)
		}
		sockets = sockets[n:]
	}
	if len(sockets) > 0 {
		return errors.New("a frame has more descriptors than its connections use")
	}
	return nil
}
