package handover

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// spoolMagic is the text of the one message in a packed spool. Its
	// descriptors are the file of bytes, and then the queues in order.
	spoolMagic = "meshgate spool 1"
	offsetSize = 8
)

var (
	// errDropped means that whoever was given a packed spool did not keep it.
	errDropped = errors.New("the descriptor was not kept")
	// errEmpty means that a packed spool has been unpacked before, or was never filled.
	errEmpty = errors.New("the spool is empty")
)

// spool is a [medium] at rest: written whole, packed into one descriptor, and
// read later, by a process that may not have existed at the time.
//
// The bytes lie in a file in memory. The descriptors wait, in flight, in the
// queues of Unix datagram sockets. Each message there has the offset of the bytes
// that its descriptors belong to, and a byte for each: 1 if its linger was changed.
//
// Until [spool.Keep], a connection in a spool is reset by its last close. So
// whichever process drops a spool, even by dying, no peer takes a stream that
// has lost its end for a whole one.
type spool struct {
	file   *os.File
	offset uint64
	queues []int
	// sender feeds the last queue of a spool that is being written.
	sender int
	// reading is the queue that is being read, and next its first batch that
	// ReadSockets has yet to return.
	reading int
	next    *batch
	// handled counts the batches that were written or returned, and not yet kept.
	handled int
}

type batch struct {
	offset  uint64
	changed []byte
	sockets []int
}

// newSpool returns an empty spool to write to.
func newSpool() (*spool, error) {
	fd, err := unix.MemfdCreate("meshgate-spool", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return &spool{file: os.NewFile(uintptr(fd), "spool"), sender: -1}, nil
}

func (s *spool) Write(data []byte) (int, error) {
	n, err := s.file.WriteAt(data, int64(s.offset))
	s.offset += uint64(n)
	return n, err
}

func (s *spool) Read(data []byte) (int, error) {
	n, err := s.file.ReadAt(data, int64(s.offset))
	s.offset += uint64(n)
	return n, err
}

// WriteSockets implements [medium].
func (s *spool) WriteSockets(data []byte, sockets []int) error {
	if len(sockets) > 0 {
		b := batch{s.offset, make([]byte, len(sockets)), sockets}
		for i, fd := range sockets {
			if resetOnClose(fd) {
				b.changed[i] = 1
			}
		}
		if err := s.enqueue(b); err != nil {
			b.restoreLinger()
			return err
		}
		s.handled++
	}
	_, err := s.Write(data)
	return err
}

// enqueue starts another queue when one is full, at about 60,000 descriptors.
func (s *spool) enqueue(b batch) error {
	message := append(binary.BigEndian.AppendUint64(nil, b.offset), b.changed...)
	if s.sender >= 0 {
		if err := sendDatagram(s.sender, message, b.sockets); !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
	receiver, sender, err := newQueue()
	if err != nil {
		return err
	}
	closeAll(s.sender)
	s.queues = append(s.queues, receiver)
	s.sender = sender
	return sendDatagram(sender, message, b.sockets)
}

// ReadSockets implements [medium]. The descriptors also stay in the spool.
func (s *spool) ReadSockets(data []byte) (sockets []int, err error) {
	for s.next == nil && s.reading < len(s.queues) {
		s.next, err = receiveBatch(s.queues[s.reading], unix.MSG_PEEK)
		if err != nil {
			return nil, err
		}
		if s.next == nil {
			s.reading++
		}
	}
	switch {
	case s.next == nil, s.next.offset > s.offset:
	case s.next.offset < s.offset:
		return nil, errors.New("the spool's descriptors and bytes are out of step")
	default:
		sockets, s.next = s.next.sockets, nil
		s.handled++
	}
	_, err = io.ReadFull(s, data)
	return sockets, err
}

// CloseSockets implements [medium]. A connection is reset, even after [spool.Keep].
func (*spool) CloseSockets(fds []int) {
	for _, fd := range fds {
		resetOnClose(fd)
		unix.Close(fd)
	}
}

// Pack ends the writing, and calls give with the one descriptor that holds it
// all. It fails unless someone still has a copy of that when give returns.
func (s *spool) Pack(give func(fd int) error) error {
	const seals = unix.F_SEAL_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL
	if _, err := unix.FcntlInt(s.file.Fd(), unix.F_ADD_SEALS, seals); err != nil {
		return os.NewSyscallError("sealing the spool", err)
	}
	packed, sender, err := newQueue()
	if err != nil {
		return err
	}
	defer unix.Close(sender)
	// The contents go in last, so that a packed spool is empty unless Pack succeeded.
	err = give(packed)
	unix.Close(packed)
	if err == nil {
		err = sendDatagram(sender, []byte(spoolMagic), append([]int{int(s.file.Fd())}, s.queues...))
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		return errDropped
	}
	return err
}

// unpackSpool takes the spool out of a descriptor that [spool.Pack] gave away, and
// closes that. It works once, however many copies there are: a second reader
// would replay state that the first has since moved on from.
func unpackSpool(packed int) (*spool, error) {
	defer unix.Close(packed)
	message, fds, err := receiveDatagram(packed, 0)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, errEmpty
	case err != nil:
		return nil, err
	case string(message) != spoolMagic || len(fds) == 0:
		closeAll(fds...)
		return nil, fmt.Errorf("%.40q is not a spool that this release can read", message)
	}
	s := &spool{file: os.NewFile(uintptr(fds[0]), "spool"), queues: fds[1:], sender: -1}
	for _, queue := range s.queues {
		// With this set, each peek moves on to the next message.
		if err := unix.SetsockoptInt(queue, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0); err != nil {
			s.Close()
			return nil, os.NewSyscallError("a queue of the spool", err)
		}
	}
	return s, nil
}

// Keep takes the descriptors written or read so far out of the spool, and has them
// close in the ordinary way again. Call it once this process has them for good.
func (s *spool) Keep() {
	for _, queue := range s.queues {
		for ; s.handled > 0; s.handled-- {
			b, _ := receiveBatch(queue, 0) // The rest then end in a reset, which loses nothing until they do.
			if b == nil {
				break
			}
			b.restoreLinger()
			closeAll(b.sockets...)
		}
	}
}

// Close lets go of the spool. The last to do so closes what is still in it.
func (s *spool) Close() {
	if s.next != nil {
		closeAll(s.next.sockets...)
	}
	closeAll(append(s.queues, s.sender)...)
	s.file.Close()
	s.next, s.queues, s.sender = nil, nil, -1
}

// resetOnClose reports whether it changed the socket. It leaves a listener alone,
// as the connections that it accepts would inherit the setting.
func resetOnClose(fd int) bool {
	linger, err := unix.GetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER)
	return !isListening(fd) && err == nil && linger.Onoff == 0 &&
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) == nil
}

func (b batch) restoreLinger() {
	for i, fd := range b.sockets {
		if b.changed[i] == 1 {
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{}) // The same call has worked before.
		}
	}
}

// newQueue uses datagrams, because a stream socket reports a hang-up once its
// sender has gone, and systemd drops a stored descriptor that does.
func newQueue() (receiver, sender int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return pair[0], pair[1], os.NewSyscallError("socketpair", err)
}

func sendDatagram(queue int, message []byte, fds []int) error {
	return os.NewSyscallError("sendmsg", unix.Sendmsg(queue, message, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT))
}

func receiveDatagram(queue, flags int) (message []byte, fds []int, err error) {
	message, rights := make([]byte, offsetSize+maxSockets), make([]byte, unix.CmsgSpace(4*maxSockets))
	n, controlSize, received, _, err := unix.Recvmsg(queue, message, rights, flags|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, nil, os.NewSyscallError("recvmsg", err)
	}
	fds = parseRights(rights[:controlSize])
	if received&unix.MSG_CTRUNC != 0 {
		closeAll(fds...)
		return nil, nil, errors.New("not all descriptors arrived; the limit on open files may be too low")
	}
	return message[:n], fds, nil
}

// receiveBatch returns nil at the end of a queue.
func receiveBatch(queue, flags int) (*batch, error) {
	message, fds, err := receiveDatagram(queue, flags)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, nil
	case err != nil:
		return nil, err
	case len(fds) == 0 || len(message) != offsetSize+len(fds):
		closeAll(fds...)
		return nil, errors.New("a queue of the spool has a message that is not a batch of descriptors")
	}
	return &batch{binary.BigEndian.Uint64(message), message[offsetSize:], fds}, nil
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}
