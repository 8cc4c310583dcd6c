package e2e

import (
	"log"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const upgradeTapVariable = "E2E_UPGRADE_TAP"

// upgradeFault is what the tap does, and at which step of the upgrade.
type upgradeFault string

const (
	upgradeKillAtOffer  upgradeFault = "kill once it has the offer"
	upgradeKillAtReady  upgradeFault = "kill once it is ready"
	upgradeKillInState  upgradeFault = "kill amid the connections"
	upgradeHangInState  upgradeFault = "hang amid the connections"
	upgradeKillAtAck    upgradeFault = "kill as it acknowledges"
	upgradeHangAtAck    upgradeFault = "hang as it acknowledges"
	upgradeKillAtCommit upgradeFault = "kill with the commit on its way"
	upgradeKillOldAtAck upgradeFault = "kill the old process at the acknowledgement"
)

// The test binary plays the tap: the gateway starts it as its successor, and
// it starts the real one and passes the link's bytes and descriptors between.
func init() {
	if fault := os.Getenv(upgradeTapVariable); fault != "" {
		os.Unsetenv(upgradeTapVariable)
		upgradeTap(upgradeFault(fault), os.Args[1:])
	}
}

func upgradeTap(fault upgradeFault, argv []string) {
	const old = 3
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	upgradeTapCheck(err)
	successor := pair[0]
	// The inherited sockets keep their numbers, since they stay open on exec.
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, uintptr(pair[1])}})
	upgradeTapCheck(err)
	syscall.Close(pair[1])
	at := func(kill, hang upgradeFault) {
		switch fault {
		case kill:
			upgradeTapCheck(syscall.Kill(pid, syscall.SIGKILL))
			os.Exit(1)
		case hang:
			time.Sleep(time.Hour)
		}
	}

	upgradeTapForward(old, successor)
	at(upgradeKillAtOffer, "")
	upgradeTapForward(successor, old)
	at(upgradeKillAtReady, "")

	upgradeTapForward(old, successor)
	at(upgradeKillInState, upgradeHangInState)
	upgradeTapForwardUntilAnswered(old, successor)
	at(upgradeKillAtAck, upgradeHangAtAck)
	if fault == upgradeKillOldAtAck {
		upgradeTapCheck(syscall.Kill(os.Getppid(), syscall.SIGKILL))
		upgradeTapAwait(old) // The link closes as it dies.
		os.Exit(0)
	}
	upgradeTapForward(successor, old)
	upgradeTapAwait(old)
	at(upgradeKillAtCommit, "")
}

// upgradeTapForwardUntilAnswered leaves the answer unread.
func upgradeTapForwardUntilAnswered(old, successor int) {
	for {
		ends := []unix.PollFd{{Fd: int32(old), Events: unix.POLLIN}, {Fd: int32(successor), Events: unix.POLLIN}}
		_, _ = unix.Poll(ends, -1) // An interrupted one reports nothing.
		switch {
		case ends[1].Revents != 0 && !upgradeTapAwait(successor):
			log.Fatal("tap: the new process gave up")
		case ends[1].Revents != 0:
			return
		case ends[0].Revents != 0:
			upgradeTapForward(old, successor)
		}
	}
}

// upgradeTapAwait waits for something to read, and reports whether it is data.
func upgradeTapAwait(fd int) bool {
	for {
		n, _, err := syscall.Recvfrom(fd, make([]byte, 1), syscall.MSG_PEEK)
		if err != syscall.EINTR {
			return n > 0
		}
	}
}

// upgradeTapForward passes on one read.
func upgradeTapForward(from, to int) {
	data, control := make([]byte, 64<<10), make([]byte, syscall.CmsgSpace(253*4))
	n, controlSize, _, _, err := syscall.Recvmsg(from, data, control, 0)
	upgradeTapCheck(err)
	if n == 0 {
		log.Fatal("tap: the link closed")
	}
	// A read joins earlier writes to the frame header that carries descriptors,
	// and ends with it. They must stay with that header, where the reader looks.
	const frameHeaderSize = 6
	header := n
	if controlSize > 0 {
		header -= frameHeaderSize
	}
	upgradeTapSend(to, data[:header], nil)
	upgradeTapSend(to, data[header:n], control[:controlSize])
}

func upgradeTapSend(to int, data, rights []byte) {
	for len(data) > 0 {
		n, err := syscall.SendmsgN(to, data, rights, nil, 0)
		upgradeTapCheck(err)
		data, rights = data[n:], nil
	}
}

func upgradeTapCheck(err error) {
	if err != nil {
		log.Fatal("tap: ", err)
	}
}
