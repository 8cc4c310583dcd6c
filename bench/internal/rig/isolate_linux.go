package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "BENCH_ISOLATED"

// Isolate runs this program again in a network namespace of its own. The outer
// process gets done set, and should exit with the code. The inner one goes on,
// as does an outer one that may not make a namespace, after saying so.
func Isolate() (code int, done bool) {
	if Isolated() {
		if err := prepareNetwork(); err != nil {
			fmt.Fprintln(os.Stderr, "bench: preparing the network namespace:", err)
			return 1, true
		}
		return 0, false
	}
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	inner := exec.Command("/proc/self/exe", os.Args[1:]...)
	inner.Env = append(os.Environ(), isolatedVariable+"=1")
	inner.Stdout, inner.Stderr = os.Stdout, os.Stderr
	inner.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		inner.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		inner.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		inner.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := inner.Start(); err != nil {
		fmt.Fprintf(os.Stderr, "bench: no network namespace (%v); going on with this machine's loopback and its settings\n", err)
		return 0, false
	}
	// Dying here would kill the inner process before it has cleaned up.
	stopped, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM)
	defer stop()
	context.AfterFunc(stopped, func() { _ = inner.Process.Signal(os.Interrupt) })
	if exit, failed := errors.AsType[*exec.ExitError](inner.Wait()); failed {
		return max(exit.ExitCode(), 1), true
	}
	return 0, true
}

// Isolated reports whether this process has a network namespace of its own.
func Isolated() bool { return os.Getenv(isolatedVariable) != "" }

func prepareNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return err
	}
	for setting, value := range map[string]string{
		"ipv4/tcp_congestion_control": "reno",        // BBR makes bulk erratic on loopback.
		"ipv4/ip_local_port_range":    "26000 65000", // Above the ports that proxies are given.
		"ipv4/tcp_max_tw_buckets":     "2000",        // Or else the search for a free port slows as a run goes on.
		"core/somaxconn":              "4096",
	} {
		if err := os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0); err != nil {
			fmt.Fprintf(os.Stderr, "bench: going on without %s: %v\n", setting, err)
		}
	}
	return nil
}
