package handoff

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"
)

// Progress holds the fields of a [Connection] that change while it is steady.
// Traffic stands still while it travels, so it is a record of fixed size, not gob.
// A release that needs more must agree on another pre-copy.
type Progress struct {
	ID         uint64
	Bytes      [2]uint64
	Silence    time.Duration
	UpdateRate int32
	Activity   string
}

const progressSize = 8 + 2*8 + 8 + 4 + 1

// activities are written as their index here.
var activities = []string{"", "idle", "job", "transfer"}

// ProgressList is the progress of the pre-copied links, in the order of the pre-copy.
type ProgressList struct{ records []byte }

// NewProgressList returns a list with room for n.
func NewProgressList(n int) *ProgressList { return &ProgressList{make([]byte, 0, n*progressSize)} }

// Add appends one link's progress.
func (l *ProgressList) Add(p Progress) {
	for _, field := range [...]uint64{p.ID, p.Bytes[peer], p.Bytes[backend], uint64(p.Silence)} {
		l.records = binary.BigEndian.AppendUint64(l.records, field)
	}
	l.records = append(binary.BigEndian.AppendUint32(l.records, uint32(p.UpdateRate)), byte(max(slices.Index(activities, p.Activity), 0)))
}

// Len counts the links.
func (l *ProgressList) Len() int { return len(l.records) / progressSize }

// At returns one link's progress.
func (l *ProgressList) At(i int) Progress {
	record, wide := l.records[i*progressSize:], binary.BigEndian.Uint64
	p := Progress{
		ID: wide(record), Bytes: [2]uint64{wide(record[8:]), wide(record[16:])},
		Silence: max(time.Duration(wide(record[24:])), 0), UpdateRate: int32(binary.BigEndian.Uint32(record[32:])),
	}
	if activity := int(record[36]); activity < len(activities) {
		p.Activity = activities[activity]
	}
	return p
}

// Send writes a 32-bit count, and then the records.
func (l *ProgressList) Send(w io.Writer) error {
	if _, err := w.Write(binary.BigEndian.AppendUint32(nil, uint32(l.Len()))); err != nil {
		return err
	}
	_, err := w.Write(l.records)
	return err
}

// Receive reads what Send wrote, if the list has room for it.
func (l *ProgressList) Receive(r io.Reader) error {
	var count uint32
	if err := binary.Read(r, binary.BigEndian, &count); err != nil {
		return err
	}
	if room := cap(l.records) / progressSize; int64(count) > int64(room) {
		return fmt.Errorf("it has the progress of %d links, and %d were pre-copied", count, room)
	}
	l.records = l.records[:int(count)*progressSize]
	_, err := io.ReadFull(r, l.records)
	return err
}
