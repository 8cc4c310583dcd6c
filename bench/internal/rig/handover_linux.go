package rig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// handOverVariable tells a process how many descriptors to receive on its standard input.
	handOverVariable = "BENCH_HAND_OVER"
	// rightsPerMessage is the kernel's limit.
	rightsPerMessage = 253
)

// HandOver times the passing of descriptors, and nothing else, to a new process
// that is already waiting. That is this program again, which must call
// ReceiveHandOver first. The descriptors stay open here.
func HandOver(fds []int) (time.Duration, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	own, other := os.NewFile(uintptr(pair[0]), "hand-over"), os.NewFile(uintptr(pair[1]), "hand-over")
	receiver := exec.Command("/proc/self/exe", os.Args[1:]...)
	receiver.Env = append(os.Environ(), handOverVariable+"="+strconv.Itoa(len(fds)))
	receiver.Stdin, receiver.Stderr = other, os.Stderr
	err = receiver.Start()
	other.Close()
	if err != nil {
		own.Close()
		return 0, err
	}
	took, err := sendRights(own, fds)
	own.Close()
	return took, errors.Join(err, receiver.Wait())
}

// sendRights runs from the receiver's first byte, for ready, to its second, for done.
func sendRights(socket *os.File, fds []int) (time.Duration, error) {
	signal := make([]byte, 1)
	if _, err := socket.Read(signal); err != nil {
		return 0, err
	}
	began := time.Now()
	for batch := range slices.Chunk(fds, rightsPerMessage) {
		if err := unix.Sendmsg(int(socket.Fd()), signal, unix.UnixRights(batch...), nil, unix.MSG_NOSIGNAL); err != nil {
			return 0, err
		}
	}
	_, err := socket.Read(signal)
	return time.Since(began), err
}

// ReceiveHandOver plays the other side if HandOver started this process, which
// then gets done set, and should exit with the code.
func ReceiveHandOver() (code int, done bool) {
	count, err := strconv.Atoi(os.Getenv(handOverVariable))
	if err != nil {
		return 0, false
	}
	if err := receiveRights(os.Stdin, count); err != nil {
		fmt.Fprintln(os.Stderr, "bench: receiving descriptors:", err)
		return 1, true
	}
	return 0, true
}

func receiveRights(socket *os.File, count int) error {
	signal, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4*rightsPerMessage))
	if _, err := socket.Write(signal); err != nil {
		return err
	}
	for count > 0 {
		n, size, flags, _, err := unix.Recvmsg(int(socket.Fd()), signal, control, unix.MSG_CMSG_CLOEXEC)
		switch {
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		case flags&unix.MSG_CTRUNC != 0:
			return unix.EMFILE
		}
		messages, err := unix.ParseSocketControlMessage(control[:size])
		if err != nil {
			return err
		}
		for _, message := range messages {
			count -= len(message.Data) / 4
		}
	}
	_, err := socket.Write(signal)
	return err
}
