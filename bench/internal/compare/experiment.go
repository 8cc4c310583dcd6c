package compare

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

var errNoSuchWorkload = errors.New("no such workload")

// entrant is one product in one setting. A product's cell is its best setting.
type entrant struct {
	product, setting string
	// needs is an option without which a build cannot have this setting.
	needs string
	start func(build) (*instance, error)
	// build is filled in when the entrant is repeated for each build.
	build build
}

// experiment is one workload, which may yield several figures.
type experiment struct {
	name      string
	figures   []figure
	entrants  []entrant
	placement placement
	// setUp, if set, starts what only this workload needs.
	setUp func() (tearDown func(), err error)
	// fresh gives each measurement a new process.
	fresh bool
	// lastBuilds leaves out all but the last build of each product, which is that of any --peer.
	lastBuilds bool
	// measure returns a value for each figure, or NaN where one does not apply.
	measure func(*instance) ([]float64, error)
	// measureAll, in its place, measures every entrant at once.
	measureAll func([]*instance) ([][]float64, error)
}

// figure is a row before it has values.
type figure struct {
	Name           string `json:"workload"`
	HigherIsBetter bool   `json:"higher_is_better"`
	// Target bounds the ratio to the best rival, unless it is zero.
	Target float64 `json:"target,omitempty"`
}

// tabulate runs the experiments that were asked for. The subject of each is the
// last of the products that takes part; its rivals are the others, except for noProxy.
func (l *lab) tabulate(title string, products []string, experiments ...experiment) (table, error) {
	t := table{Title: title}
	for _, e := range experiments {
		if l.survey != nil {
			l.survey(e.name)
			continue
		}
		if len(l.only) > 0 && !slices.Contains(l.only, e.name) {
			continue
		}
		e.entrants = l.forEachBuild(e.entrants, e.lastBuilds)
		subject := 0
		for i, en := range e.entrants {
			if slices.Index(products, en.product) > slices.Index(products, e.entrants[subject].product) {
				subject = i
			}
		}
		c := newContest(e.figures, e.entrants, subject)
		if err := l.runRounds(e, c); err != nil {
			return table{}, fmt.Errorf("%s: %w", e.name, err)
		}
		for f := range e.figures {
			t.Rows = append(t.Rows, c.row(f))
		}
	}
	for _, product := range products {
		for _, b := range l.buildsOf(product) {
			if slices.ContainsFunc(t.Rows, func(r row) bool { _, measured := r.Cells[b.column]; return measured }) {
				t.Columns = append(t.Columns, b.column)
			}
		}
	}
	return t, nil
}

func (l *lab) forEachBuild(entrants []entrant, onlyLast bool) (all []entrant) {
	for _, en := range entrants {
		builds := l.buildsOf(en.product)
		if onlyLast {
			builds = builds[max(len(builds)-1, 0):]
		}
		for _, en.build = range builds {
			if en.needs == "" || en.build.has(en.needs) {
				all = append(all, en)
			}
		}
	}
	return all
}

// leaveOut says why this machine cannot run some workloads.
func (l *lab) leaveOut(what, reason string) {
	if l.survey != nil || len(l.only) == 0 {
		fmt.Fprintf(os.Stderr, "%s: left out, since %s\n", what, reason)
	}
}

// checkOnly finds a misspelt --only before anything is measured. What a suite
// offers depends on the machine, so each is set up once to be asked.
func (l lab) checkOnly(chosen []suite) error {
	if len(l.only) == 0 {
		return nil
	}
	var offered []string
	l.survey = func(name string) { offered = append(offered, name) }
	for _, s := range chosen {
		if _, err := s.run(&l); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	for _, name := range l.only {
		if !slices.Contains(offered, name) {
			return fmt.Errorf("--only %q: %w; these suites have %s", name, errNoSuchWorkload, strings.Join(offered, ", "))
		}
	}
	return nil
}
