package proxy

import (
	"slices"
	"time"
)

// A node that is closed redials after 5, 12.5, 24 and 41 s, and AWX gives it up after two minutes.
const (
	// closingTime is how long the way in stays shut for links that find no quiet moment.
	closingTime = 20 * time.Second
	// returnTime is how long it is then open at least: the most that a node waits between dials.
	returnTime = 20 * time.Second
	// settleTime runs from shutting the way in to closing links. A node that has
	// just come back is being sent its queued jobs, and a cut would hang them.
	settleTime = 10 * time.Second
	// lastUploadTime is what is left of a stop when the last quiet links close.
	// An upload of 30 s that begins just before still ends, and they are back on their fourth dial.
	lastUploadTime = 35 * time.Second
)

// loneStop times the stop of a server whose peers have nowhere else to go.
//
// It serves on until each link that was transferring has been quiet once. It
// then shuts the way in, and each link closes at its own quiet moment. If some
// have found none after closingTime, it serves again and awaits those.
type loneStop struct {
	awaited []*connection
	// Peers are admitted until admitUntil, which never passes lastAdmission. Links are kept until keepUntil.
	admitUntil, lastAdmission, keepUntil time.Time
	settle                               time.Duration
}

func newLoneStop(began time.Time, period time.Duration, limit time.Time, live []*connection) *loneStop {
	return &loneStop{
		awaited:       onlyTransferring(live),
		lastAdmission: limit.Add(-lastUploadTime - settleTime),
		keepUntil:     began.Add(period),
		settle:        min(settleTime, period),
	}
}

// step says whether to admit peers, and whether to keep even the quiet links.
func (l *loneStop) step(now time.Time, live []*connection) (admitting, keeping bool) {
	l.awaited = onlyTransferring(l.awaited)
	switch {
	case !now.Before(l.lastAdmission):
	case len(l.awaited) > 0:
		l.admit(now.Add(drainPoll))
	case l.mustReopen(now):
		l.awaited = onlyTransferring(live)
		if len(l.awaited) > 0 {
			l.settle = settleTime
			l.admit(now.Add(returnTime))
		}
	}
	return now.Before(l.admitUntil), now.Before(l.keepUntil)
}

// mustReopen reports that links have been closing for long enough, or that nodes could not return later.
func (l *loneStop) mustReopen(now time.Time) bool {
	closing := now.Sub(l.keepUntil)
	lastChance := l.lastAdmission.Sub(now) <= returnTime
	return closing >= closingTime || closing >= 0 && lastChance
}

func (l *loneStop) admit(until time.Time) {
	if until.After(l.lastAdmission) {
		until = l.lastAdmission
	}
	if until.After(l.admitUntil) {
		l.admitUntil = until
	}
	if settled := until.Add(l.settle); settled.After(l.keepUntil) {
		l.keepUntil = settled
	}
}

func onlyTransferring(connections []*connection) []*connection {
	return slices.DeleteFunc(slices.Clone(connections), func(c *connection) bool { return !c.transferring() })
}
