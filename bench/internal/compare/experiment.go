package compare

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// workload is one kind of traffic, and the targets that it decides.
type workload struct {
	name string
	// budget bounds its time, set-up included. The budgets add up to a full run.
	budget    time.Duration
	placement placement
	goals     []goal
	// run sets it up, and has the trial run its rounds.
	run func(*trial) error
}

// cannotRun is why this machine cannot run a workload.
type cannotRun string

func (c cannotRun) Error() string { return string(c) }

// entrant is one program in one setting.
type entrant struct {
	name, program string
	start         func() (*instance, error)
}

// round holds the figures of each entrant that took part in it, by name.
type round map[string][]float64

// trial is one run of a workload.
type trial struct {
	*lab
	workload
	began   time.Time
	rounds  []round
	running map[string]*instance
	// fresh gives each measurement a new process.
	fresh bool
}

// fewestRounds are needed before a trial may end, unless --rounds is lower.
func (t *trial) fewestRounds() int {
	if t.fresh {
		return 2 // Memory hardly varies.
	}
	return 3
}

func (l *lab) try(w workload) (*trial, error) {
	t := &trial{lab: l, workload: w, began: time.Now(), running: map[string]*instance{}}
	defer t.stopAll()
	if err := l.place(w.placement); err != nil {
		return t, err
	}
	return t, w.run(t)
}

// startAll starts the entrants whose programs are installed.
func (t *trial) startAll(entrants []entrant) (started []*instance, err error) {
	for _, en := range t.installed(entrants) {
		in, err := t.instanceOf(en)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", en.name, err)
		}
		started = append(started, in)
	}
	return started, nil
}

func (t *trial) installed(entrants []entrant) []entrant {
	return slices.DeleteFunc(slices.Clone(entrants), func(en entrant) bool { return t.builds[en.program].path == "" })
}

func (t *trial) instanceOf(en entrant) (in *instance, err error) {
	if t.running[en.name] == nil {
		if in, err = en.start(); err != nil {
			return nil, err
		}
		t.running[en.name] = in
	}
	return t.running[en.name], t.ctx.Err()
}

func (t *trial) stopAll() {
	for _, in := range t.running {
		in.stop()
	}
	clear(t.running)
}

// inTurns measures the entrants one at a time, in shuffled rounds. Later
// rounds have only those between which a verdict is still unclear.
func (t *trial) inTurns(entrants []entrant, measure func(*instance) ([]float64, error)) error {
	entrants = t.installed(entrants)
	return t.repeat(func(r round) error {
		if t.seasoned() {
			unclear := t.unclear()
			entrants = slices.DeleteFunc(entrants, func(en entrant) bool { return !unclear[en.name] })
		}
		for _, i := range rand.Perm(len(entrants)) {
			in, err := t.instanceOf(entrants[i])
			if err == nil {
				r[entrants[i].name], err = measure(in)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", entrants[i].name, err)
			}
			if t.fresh {
				t.stopAll()
			}
		}
		return nil
	})
}

// repeat has play fill in rounds, until the verdicts are clear or another round would pass the budget.
func (t *trial) repeat(play func(round) error) error {
	for {
		began, r := time.Now(), round{}
		if err := errors.Join(play(r), t.ctx.Err()); err != nil {
			return err
		}
		t.rounds = append(t.rounds, r)
		outOfTime := time.Since(t.began)+time.Since(began) > t.budget+t.extraTime
		settled := t.seasoned() && len(t.unclear()) == 0
		if settled || outOfTime && len(t.rounds) >= t.fewestRounds() || len(t.rounds) == t.options.rounds {
			return nil
		}
	}
}

// seasoned reports whether there are enough rounds for a figure to be worth showing, however clear its verdict.
func (t *trial) seasoned() bool {
	return len(t.rounds) >= t.fewestRounds() && time.Since(t.began) >= t.budget/3
}

func (t *trial) sleep(length time.Duration) error {
	select {
	case <-t.ctx.Done():
	case <-time.After(length):
	}
	return t.ctx.Err()
}
