package handover

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Possible says why this process cannot be replaced, or returns nil.
func Possible() error {
	const outcome = ", so its container would stop when this process exits; replace the container instead"
	if os.Getpid() == 1 {
		return errors.New("meshgate runs as PID 1" + outcome)
	}
	if wrappedByInit() {
		return errors.New("PID 1 only waits for meshgate" + outcome)
	}
	return nil
}

// wrappedByInit knows "docker run --init", tini and the like by their command
// line, which ends with ours. An init that merely adopted this process stays.
func wrappedByInit() bool {
	commandLine, err := os.ReadFile("/proc/1/cmdline")
	return err == nil && os.Getppid() == 1 && strings.HasSuffix(string(commandLine), "\x00"+strings.Join(os.Args, "\x00")+"\x00")
}

// spawn does without os/exec, which may switch the files that it passes to
// blocking mode, and with them the listeners that this process still serves.
func (s *Successor) spawn() error {
	argv := append([]string{s.plan.Executable}, s.plan.Args...)
	if s.plan.Detach {
		if err := unix.Access(s.plan.Executable, unix.X_OK); err != nil {
			return err
		}
		// Until it is killed, after the commit, the shell passes on how the new process ended.
		argv = append([]string{"/bin/sh", "-c", `"$0" "$@"; exit`}, argv...)
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer syscall.Close(pair[1])
	s.channel, err = openChannel(pair[0])
	if err != nil {
		return err
	}
	s.offer = message{Step: stepOffer, Protocol: protocolVersion, Executable: s.plan.Executable, ProcessGroup: syscall.Getpgrp()}
	s.offer.Parts, s.offer.Detached = s.plan.State.names(), s.plan.Detach
	files := []uintptr{0, 1, 2, channelFD: uintptr(pair[1])}
	for _, socket := range s.plan.Sockets {
		files = append(files, uintptr(socket.FD))
		socket.FD = len(files) - 1
		s.offer.Sockets = append(s.offer.Sockets, socket)
	}
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{
		Env:   append(os.Environ(), channelVariable+"="+strconv.Itoa(channelFD)),
		Files: files,
		// In a group of its own, it can be killed with whatever it has started.
		Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		s.channel.Close()
		return err
	}
	s.process, _ = os.FindProcess(pid) // It cannot fail on Unix.
	return nil
}

func killGroup(leader int) { _ = syscall.Kill(-leader, syscall.SIGKILL) }

// joinGroup returns to the process group that a supervisor may signal.
func joinGroup(group int) {
	if group > 0 {
		_ = syscall.Setpgid(0, group)
	}
}

// executable returns the path by which this process was started. Symbolic
// links stay unresolved, so that swapping one installs a new release. Call it
// at start, while the file is still the one that runs.
func executable() (string, error) {
	running, err := os.Executable()
	if err != nil {
		return "", err
	}
	// Whoever starts a process can put anything in its first argument.
	if named, err := exec.LookPath(os.Args[0]); err == nil && sameFile(named, running) {
		return filepath.Abs(named)
	}
	return running, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
