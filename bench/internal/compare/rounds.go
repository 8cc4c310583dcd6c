package compare

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

// runRounds runs an experiment until its verdicts are clear, or its rounds or
// its time are used up.
func (l *lab) runRounds(e experiment, c *contest) error {
	fmt.Fprintf(os.Stderr, "%s: %d settings\n", e.name, len(e.entrants))
	began := time.Now()
	if err := l.place(e.placement); err != nil {
		return err
	}
	if e.setUp != nil {
		tearDown, err := e.setUp()
		if err != nil {
			return err
		}
		defer tearDown()
	}
	r := runner{e, c, l, make([]*instance, len(e.entrants))}
	defer r.stopAll()

	var extra time.Duration
	for rounds := 1; ; rounds++ {
		roundBegan := time.Now()
		if err := r.round(); err != nil {
			return err
		}
		took := time.Since(roundBegan)
		if rounds > l.minRounds {
			extra += took
		}
		if rounds == l.rounds || rounds >= l.minRounds && (c.clear() || extra+took > l.extraTime) {
			fmt.Fprintf(os.Stderr, "%s: %d rounds in %s\n", e.name, rounds, time.Since(began).Round(time.Second))
			return nil
		}
		if rounds >= 2 && e.measureAll == nil {
			c.dropLosers()
		}
	}
}

// runner holds the processes of an experiment, by entrant.
type runner struct {
	experiment
	contest *contest
	lab     *lab
	running []*instance
}

func (r runner) round() error {
	for _, i := range rand.Perm(len(r.entrants)) {
		if r.contest.dropped[i] {
			r.stop(i)
		} else if err := r.turn(i); err != nil {
			return fmt.Errorf("%s %s: %w", r.entrants[i].build.column, r.entrants[i].setting, err)
		}
	}
	if r.measureAll == nil {
		return nil
	}
	all, err := r.measureAll(r.running)
	for i, values := range all {
		r.contest.add(i, values)
	}
	if r.fresh {
		r.stopAll()
	}
	return err
}

// turn starts an entrant if need be, and measures it unless all are measured at once.
func (r runner) turn(i int) error {
	err := r.lab.ctx.Err()
	if err == nil && r.running[i] == nil {
		r.running[i], err = r.entrants[i].start(r.entrants[i].build)
	}
	if err != nil || r.measureAll != nil {
		return err
	}
	values, err := r.measure(r.running[i])
	r.contest.add(i, values)
	if r.fresh {
		r.stop(i)
	}
	return err
}

func (r runner) stop(i int) {
	if r.running[i] != nil {
		r.running[i].stop()
		r.running[i] = nil
	}
}

func (r runner) stopAll() {
	for i := range r.running {
		r.stop(i)
	}
}
