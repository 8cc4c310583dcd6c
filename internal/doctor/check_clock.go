package doctor

import (
	"context"
	"fmt"
	"time"
)

// clockTolerance is well under the five minutes for which signed work is valid by default.
const clockTolerance = time.Minute

// noteClock compares this machine's clock with a time that the other end has just given.
func (p *probe) noteClock(theirs time.Time) {
	if !theirs.IsZero() {
		p.clockOffset = new(time.Since(theirs).Truncate(time.Second))
	}
}

// askClock gets the time from a hop, whose answer to an opening handshake has no date.
// Go's HTTP server answers this request by itself, so Receptor logs nothing.
func (p *probe) askClock(ctx context.Context) {
	p.noteClock(p.ask(ctx, true, "OPTIONS * HTTP/1.1\r\nHost: "+p.target.URL.Host+"\r\nConnection: close\r\n\r\n").date)
}

// clockFault says how far off this machine's clock is, or nothing if it is not known to be.
func (p *probe) clockFault() string {
	// An update's epoch is the second in which its node started, above 24 random bits.
	started := time.Unix(int64(p.greeting.UpdateEpoch>>24), 0)
	switch offset := p.clockOffset; {
	case offset == nil && time.Until(started) > clockTolerance:
		return fmt.Sprintf("This machine's clock is at least %s behind the hop's", roughly(time.Until(started)))
	case offset == nil || offset.Abs() <= clockTolerance:
		return ""
	case *offset < 0:
		return fmt.Sprintf("This machine's clock is %s behind the server's", roughly(-*offset))
	default:
		return fmt.Sprintf("This machine's clock is %s ahead of the server's", roughly(*offset))
	}
}

const fixClock = "Keep both machines' clocks set by NTP; `timedatectl` shows whether one is."

func roughly(d time.Duration) string {
	if d >= 2*day {
		return fmt.Sprintf("%d days", d.Round(day)/day)
	}
	return d.Round(time.Second).String()
}
