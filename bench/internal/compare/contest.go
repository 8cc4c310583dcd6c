package compare

import (
	"math"
	"slices"
)

// clearLoss is by how much a setting must lose both of the first two rounds to
// be dropped. From the third, losing them all is enough.
const clearLoss = 1.2

// contest is the samples of one workload, and what follows from them.
type contest struct {
	figures  []figure
	entrants []entrant
	subject  int
	// samples are by figure, entrant and round.
	samples [][][]float64
	// dropped entrants keep their cells, but get no more rounds.
	dropped []bool
}

func newContest(figures []figure, entrants []entrant, subject int) *contest {
	c := &contest{figures: figures, entrants: entrants, subject: subject, dropped: make([]bool, len(entrants))}
	for range figures {
		c.samples = append(c.samples, make([][]float64, len(entrants)))
	}
	return c
}

func (c *contest) add(entrant int, values []float64) {
	for f, value := range values {
		c.samples[f][entrant] = append(c.samples[f][entrant], value)
	}
}

// ratios are a's values over b's, in the rounds where both have one.
func (c *contest) ratios(f, a, b int) (ratios []float64) {
	over, under := c.samples[f][a], c.samples[f][b]
	for round := range min(len(over), len(under)) {
		if over[round] > 0 && under[round] > 0 {
			ratios = append(ratios, over[round]/under[round])
		}
	}
	return ratios
}

func (f figure) better(a, b float64) bool { return a != b && a > b == f.HigherIsBetter }

// decides reports whether a figure has a say in who is dropped: those with a
// target have, or all if none has one.
func (c *contest) decides(f int) bool {
	return c.figures[f].Target != 0 || !slices.ContainsFunc(c.figures, func(f figure) bool { return f.Target != 0 })
}

// rival returns the entrant beside which the subject does worst, or -1.
func (c *contest) rival(f int) int {
	rival, worst := -1, 0.0
	for i, en := range c.entrants {
		ratios := c.ratios(f, c.subject, i)
		if i == c.subject || en.product == noProxy || len(ratios) == 0 || c.dropped[i] && c.decides(f) {
			continue
		}
		if ratio := estimate(ratios, reported).ratio; rival < 0 || c.figures[f].better(worst, ratio) {
			rival, worst = i, ratio
		}
	}
	return rival
}

// dropLosers drops each entrant that is clearly not the best rival in any
// figure that decides. It needs two rounds.
func (c *contest) dropLosers() {
	for i, en := range c.entrants {
		contends := false
		for f := range c.figures {
			contends = contends || c.decides(f) && !c.loses(f, i)
		}
		if i != c.subject && (!contends || en.product == noProxy) {
			c.dropped[i] = true
		}
	}
}

func (c *contest) loses(f, entrant int) bool {
	rival := c.rival(f)
	if rival < 0 {
		return false
	}
	costs := c.ratios(f, entrant, rival)
	if c.figures[f].HigherIsBetter {
		costs = c.ratios(f, rival, entrant)
	}
	if len(costs) < 3 {
		return len(costs) == 2 && slices.Min(costs) > clearLoss
	}
	return slices.Min(costs) > 1 || estimate(costs, reported).low > 1
}

// clear reports whether more rounds would be unlikely to change a verdict.
func (c *contest) clear() bool {
	for f, figure := range c.figures {
		if rival := c.rival(f); figure.Target != 0 && rival >= 0 {
			if v := figure.judge(estimate(c.ratios(f, c.subject, rival), stopping)); v != met && v != missed {
				return false
			}
		}
	}
	return true
}

func (c *contest) row(f int) row {
	r := row{figure: c.figures[f], Cells: map[string]cell{}}
	cellOf := func(i int) cell { return cell{quantile(c.samples[f][i], 0.5), c.entrants[i].setting} }
	for i, en := range c.entrants {
		own := cellOf(i)
		if known, ok := r.Cells[en.build.column]; !math.IsNaN(own.Value) && (!ok || r.better(own.Value, known.Value)) {
			r.Cells[en.build.column] = own
		}
	}
	rival := c.rival(f)
	if rival < 0 {
		return r
	}
	r.Rival = c.entrants[rival].build.column
	r.Cells[r.Rival] = cellOf(rival)
	ratios := c.ratios(f, c.subject, rival)
	in := estimate(ratios, reported)
	r.Ratio, r.Low, r.High, r.Rounds = in.ratio, in.low, in.high, len(ratios)
	if r.Target != 0 {
		r.Verdict = r.judge(in)
	}
	return r
}
