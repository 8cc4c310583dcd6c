package compare

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
)

var errNoSuchWorkload = errors.New("no such workload")

// entrant is one product in one setting. A product's cell is its best setting.
type entrant struct {
	product, setting string
	start            func() (*instance, error)
}

// experiment is one workload, which may yield several figures.
type experiment struct {
	name     string
	figures  []figure
	entrants []entrant
	// fresh gives each measurement a new process, and maxRounds caps slow ones.
	fresh     bool
	maxRounds int
	// measure returns a value for each figure, or NaN where one does not apply.
	measure func(*instance) ([]float64, error)
}

// figure is a row before it has values.
type figure struct {
	Name           string `json:"workload"`
	HigherIsBetter bool   `json:"higher_is_better"`
	// Target bounds the ratio to the best rival, unless it is zero.
	Target float64 `json:"target,omitempty"`
}

// tabulate runs the experiments that were asked for. The last column is the
// subject; its rivals are the others, except for noProxy.
func (l *lab) tabulate(title string, columns []string, experiments ...experiment) (table, error) {
	t := table{Title: title, Columns: columns}
	for _, e := range experiments {
		if l.survey != nil {
			l.survey(e.name)
			continue
		}
		if len(l.only) > 0 && !slices.Contains(l.only, e.name) {
			continue
		}
		e.entrants = slices.DeleteFunc(slices.Clone(e.entrants), func(en entrant) bool { return slices.Contains(l.notFound, en.product) })
		samples, err := l.sample(e)
		if err != nil {
			return table{}, fmt.Errorf("%s: %w", e.name, err)
		}
		for i, f := range e.figures {
			t.Rows = append(t.Rows, newRow(f, columns[len(columns)-1], e.entrants, samples[i]))
		}
	}
	t.Columns = slices.DeleteFunc(slices.Clone(columns), func(product string) bool { return slices.Contains(l.notFound, product) })
	return t, nil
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

// sample returns values by figure, entrant and round.
func (l *lab) sample(e experiment) ([][][]float64, error) {
	samples := make([][][]float64, len(e.figures))
	for i := range samples {
		samples[i] = make([][]float64, len(e.entrants))
	}
	running := make([]*instance, len(e.entrants))
	stop := func(i int) {
		if running[i] != nil {
			running[i].stop()
			running[i] = nil
		}
	}
	defer func() {
		for i := range running {
			stop(i)
		}
	}()

	rounds := l.rounds
	if e.maxRounds > 0 {
		rounds = min(rounds, e.maxRounds)
	}
	fmt.Fprintf(os.Stderr, "%s: %d rounds of %d settings\n", e.name, rounds, len(e.entrants))
	for range rounds {
		for _, i := range rand.Perm(len(e.entrants)) {
			en := e.entrants[i]
			var values []float64
			err := l.ctx.Err()
			if err == nil && running[i] == nil {
				running[i], err = en.start()
			}
			if err == nil {
				values, err = e.measure(running[i])
			}
			if err != nil {
				return nil, fmt.Errorf("%s %s: %w", en.product, en.setting, err)
			}
			for f, value := range values {
				samples[f][i] = append(samples[f][i], value)
			}
			if e.fresh {
				stop(i)
			}
		}
	}
	return samples, nil
}

// newRow takes samples by entrant and round.
func newRow(f figure, subject string, entrants []entrant, samples [][]float64) row {
	r := row{figure: f, Cells: map[string]cell{}}
	better := func(a, b float64) bool { return a != b && a > b == f.HigherIsBetter }
	best := map[string]int{}
	for i, en := range entrants {
		value := quantile(samples[i], 0.5)
		if known, ok := r.Cells[en.product]; !math.IsNaN(value) && (!ok || better(value, known.Value)) {
			r.Cells[en.product], best[en.product] = cell{value, en.setting}, i
		}
	}
	for _, en := range entrants {
		c, measured := r.Cells[en.product]
		if measured && en.product != subject && en.product != noProxy && (r.Rival == "" || better(c.Value, r.Cells[r.Rival].Value)) {
			r.Rival = en.product
		}
	}
	if _, measured := r.Cells[subject]; !measured || r.Rival == "" || r.Cells[r.Rival].Value <= 0 {
		r.Rival = ""
		return r
	}
	ratios := slices.Clone(samples[best[subject]])
	for round, rival := range samples[best[r.Rival]] {
		ratios[round] /= rival
	}
	r.Ratio = quantile(ratios, 0.5)
	return r
}

// quantile returns the value that a share of the others do not exceed.
func quantile[T ~int64 | ~float64](values []T, share float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(share*float64(len(sorted)-1)+0.5)]
}
