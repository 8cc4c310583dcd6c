package pump

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel's user timeout finds a dead side at no cost. But it also ends a
// connection whose window stays shut, though the other side answers every
// probe. So a socket is inspected within a third of the timeout after a write.
// While it has unsent bytes the user timeout is off, and we judge it ourselves.

const (
	userTimeoutOff = math.MaxInt32
	// busyInspection is the interval while a socket has unsent bytes or holds a lease.
	busyInspection = time.Second
)

func userTimeout(unresponsive time.Duration) int {
	return int(min(unresponsive.Milliseconds(), userTimeoutOff))
}

// tuneSocket sets no probe count, as the user timeout overrides it.
func tuneSocket(fd int, unresponsive time.Duration) {
	probes := keepAlive(unresponsive)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(probes.Idle.Seconds()))
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int(probes.Interval.Seconds()))
	setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, userTimeout(unresponsive))
}

// nextInspection rounds down, so that many sockets share one wake-up.
func nextInspection(busy bool, unresponsive time.Duration, now instant) instant {
	interval := min(unresponsive, DefaultUnresponsive) / 3 // A new socket has the default.
	if busy {
		interval = min(interval, busyInspection)
	}
	return (now + interval).Truncate(interval / 8)
}

// backedUp reports whether a socket has unsent bytes, and sets its user timeout
// to suit. It asks the socket what that is now, since a reload may have changed
// the timeout, and another process may have set it.
func backedUp(fd int, unresponsive time.Duration) bool {
	unsent := queueLength(fd, unix.SIOCOUTQNSD) > 0
	switch current := option(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT); {
	case unsent && current != userTimeoutOff:
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, userTimeoutOff)
	case !unsent && current != userTimeout(unresponsive):
		tuneSocket(fd, unresponsive)
	}
	return unsent
}

// isDead judges a socket whose user timeout is off.
func (u *upkeep) isDead(info *unix.TCPInfo, unresponsive time.Duration, now instant) bool {
	// Window probes come up to two minutes apart, so one that is lost proves nothing.
	const fewestProbes = 2
	retransmitting := info.Unacked > 0 && info.Last_data_sent < info.Last_ack_recv
	if info.Probes == 0 && !retransmitting {
		u.unansweredSince = 0
		return false
	}
	if u.unansweredSince == 0 {
		u.unansweredSince = max(now-unresponsive/3, 1) // It may have begun just after the last inspection.
	}
	u.unansweredSince = max(u.unansweredSince, now-time.Duration(info.Last_ack_recv)*time.Millisecond)
	return now-u.unansweredSince >= unresponsive && (retransmitting || info.Probes >= fewestProbes)
}
