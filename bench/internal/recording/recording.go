// Package recording taps a live Receptor mesh, keeps the size, direction and
// time of each TLS record, and turns them into schedules to replay.
package recording

import (
	"bufio"
	"compress/gzip"
	"embed"
	"errors"
	"fmt"
	"io"
	"time"
)

// The stored recordings, which `bench record` makes.
const (
	idleFile = "idle.txt.gz"
	jobFile  = "job.txt.gz"
)

//go:embed *.txt.gz
var stored embed.FS

// Message is one TLS record, its header included.
type Message struct {
	At    time.Duration
	Link  int
	ToHop bool
	Size  int
}

// Recording is messages in the order of their times.
type Recording []Message

// ShortenPauses brings the messages forward, so that none comes more than longest after the one before.
func (r Recording) ShortenPauses(longest time.Duration) {
	var previous, saved time.Duration
	for i := range r {
		saved += max(r[i].At-previous-longest, 0)
		previous = r[i].At
		r[i].At -= saved
	}
}

// Idle returns the stored recording of an idle mesh.
func Idle() (Recording, error) { return load(idleFile) }

// Job returns the stored recording of the link of a node that runs a job.
func Job() (Recording, error) { return load(jobFile) }

func load(name string) (Recording, error) {
	file, err := stored.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r, err := read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return r, nil
}

// lineFormat is a message: the microseconds since the one before, its link,
// whether it goes toward the hop, and its size.
const lineFormat = "%d %d %t %d\n"

func (r Recording) write(out io.Writer) error {
	packed := gzip.NewWriter(out)
	var previous int64
	for _, m := range r {
		fmt.Fprintf(packed, lineFormat, m.At.Microseconds()-previous, m.Link, m.ToHop, m.Size) // Close reports a failure.
		previous = m.At.Microseconds()
	}
	return packed.Close()
}

func read(in io.Reader) (Recording, error) {
	packed, err := gzip.NewReader(in)
	if err != nil {
		return nil, err
	}
	var r Recording
	var m Message
	lines := bufio.NewScanner(packed)
	for lines.Scan() {
		var gap int64
		if _, err := fmt.Sscanf(lines.Text()+"\n", lineFormat, &gap, &m.Link, &m.ToHop, &m.Size); err != nil {
			return nil, fmt.Errorf("line %d: %w", len(r)+1, err)
		}
		m.At += time.Duration(gap) * time.Microsecond
		r = append(r, m)
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(r) == 0 {
		return nil, errors.New("the recording is empty")
	}
	return r, nil
}
