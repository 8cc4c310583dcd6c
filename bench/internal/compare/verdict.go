package compare

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// confidence is the share of runs whose interval holds the true ratio.
type confidence int

const (
	reported confidence = 95
	// stopping is stricter, because looking after every round gives chance many tries.
	stopping confidence = 99
)

// studentT has the two-sided critical values for 1, 2, 3... degrees of freedom.
// Using the last for all higher ones widens an interval by less than a tenth.
var studentT = map[confidence][]float64{
	reported: {12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.10, 2.09, 2.09},
	stopping: {63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.01, 2.98, 2.95, 2.92, 2.90, 2.88, 2.86, 2.85},
}

// interval is an estimate of a ratio. From one round, it has no low or high.
type interval struct{ ratio, low, high float64 }

// estimate returns the geometric mean of the ratios, less the highest and the
// lowest sixth so that one disturbed round does not decide, with Tukey and
// McLaughlin's interval for a trimmed mean.
func estimate(ratios []float64, level confidence) interval {
	sorted := slices.Sorted(slices.Values(ratios))
	n := len(sorted)
	trim := n / 6
	kept := sorted[trim : n-trim]
	var trimmedMean, winsorizedMean, squares float64
	for _, ratio := range kept {
		trimmedMean += math.Log(ratio) / float64(len(kept))
	}
	if n == 1 {
		return interval{ratio: sorted[0]}
	}
	winsorized := make([]float64, n)
	for i, ratio := range sorted {
		winsorized[i] = math.Log(min(max(ratio, kept[0]), kept[len(kept)-1]))
		winsorizedMean += winsorized[i] / float64(n)
	}
	for _, value := range winsorized {
		squares += (value - winsorizedMean) * (value - winsorizedMean)
	}
	freedom, critical := len(kept)-1, studentT[level]
	margin := critical[min(freedom, len(critical))-1] * math.Sqrt(squares/float64(len(kept)*freedom))
	return interval{math.Exp(trimmedMean), math.Exp(trimmedMean - margin), math.Exp(trimmedMean + margin)}
}

// verdict is in order from the best to the worst.
type verdict int

const (
	met verdict = iota
	// tied says that the target is inside an interval which keeps within tieMargin of it.
	// A ratio that truly equals its target can have no other verdict, however long the run.
	tied
	undecided
	missed
	notMeasured
)

const tieMargin = 1.05

func (v verdict) String() string {
	return [...]string{"met", "tied", "undecided", "**missed**", "not measured"}[v]
}

// goal is one target: a bound on the ratio of the subject's figure to its best rival's.
type goal struct {
	name string
	// figure is its place among a measurement's values.
	figure int
	// subject is meshgate unless it is given.
	subject string
	// rivals are all the other entrants, unless they are given.
	rivals []string
	// atLeast makes target a lower bound.
	atLeast bool
	target  float64
	// limit takes the place of a rival, and every round is held to it.
	limit float64
}

func (g goal) meets(ratio float64) bool { return ratio == g.target || ratio > g.target == g.atLeast }

func (g goal) judge(in interval) verdict {
	switch {
	case in.high == 0:
		return undecided
	case g.meets(in.low) && g.meets(in.high):
		return met
	case !g.meets(in.low) && !g.meets(in.high):
		return missed
	case in.low >= g.target/tieMargin && in.high <= g.target*tieMargin:
		return tied
	default:
		return undecided
	}
}

// row is a goal, as measured beside one rival.
type row struct {
	goal
	interval
	verdict
	rival string
	// own and other are the medians of the subject and the rival.
	own, other float64
	rounds     int
}

// duels returns a row for each rival that has shared a round with the subject.
func (t *trial) duels(g goal, level confidence) (rows []row) {
	subject := cmp.Or(g.subject, meshgate)
	own, other, ratios := map[string][]float64{}, map[string][]float64{}, map[string][]float64{}
	for _, r := range t.rounds {
		for name, values := range r {
			isRival := name != subject && (g.rivals == nil || slices.Contains(g.rivals, name))
			if !isRival || r[subject] == nil {
				continue
			}
			if a, b := r[subject][g.figure], values[g.figure]; a > 0 && b > 0 {
				own[name], other[name], ratios[name] = append(own[name], a), append(other[name], b), append(ratios[name], a/b)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ratios)) {
		in := estimate(ratios[name], level)
		rows = append(rows, row{g, in, g.judge(in), name, quantile(own[name], 0.5), quantile(other[name], 0.5), len(ratios[name])})
	}
	return rows
}

// row sets the subject beside the rival with which it does worst.
func (t *trial) row(g goal) row {
	if g.limit != 0 {
		return t.limitRow(g)
	}
	duels := t.duels(g, reported)
	if len(duels) == 0 {
		return row{goal: g, verdict: notMeasured}
	}
	return slices.MaxFunc(duels, func(a, b row) int {
		worse := cmp.Compare(a.ratio, b.ratio)
		if g.atLeast {
			worse = -worse
		}
		return cmp.Or(cmp.Compare(a.verdict, b.verdict), worse)
	})
}

// limitRow goes by the worst round. Its interval runs from the best round to that one.
func (t *trial) limitRow(g goal) row {
	var values []float64
	for _, r := range t.rounds {
		if r[meshgate] != nil {
			values = append(values, r[meshgate][g.figure])
		}
	}
	if len(values) == 0 {
		return row{goal: g, verdict: notMeasured}
	}
	worst := slices.Max(values)
	r := row{g, interval{worst / g.limit, slices.Min(values) / g.limit, worst / g.limit}, met, "The limit", worst, g.limit, len(values)}
	if !g.meets(r.ratio) {
		r.verdict = missed
	}
	return r
}

// unclear names the entrants of which more rounds might change a verdict.
func (t *trial) unclear() map[string]bool {
	names := map[string]bool{}
	for _, g := range t.goals {
		duels := t.duels(g, stopping)
		if g.limit != 0 || slices.ContainsFunc(duels, func(r row) bool { return r.verdict == missed }) {
			continue
		}
		for _, r := range duels {
			if r.verdict != met {
				names[cmp.Or(g.subject, meshgate)], names[r.rival] = true, true
			}
		}
	}
	return names
}

// quantile returns the value that a share of the others do not exceed.
func quantile[T ~int64 | ~float64](values []T, share float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(share*float64(len(sorted)-1)+0.5)]
}
