package compare

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// trialOf takes each entrant's figure by round.
func trialOf(g goal, figures map[string][]float64) *trial {
	t := &trial{workload: workload{goals: []goal{g}}}
	for name, values := range figures {
		for i, value := range values {
			if i == len(t.rounds) {
				t.rounds = append(t.rounds, round{})
			}
			t.rounds[i][name] = []float64{value}
		}
	}
	return t
}

func TestAnIntervalHoldsTheTrueRatioAsOftenAsItSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const runs, truth = 4000, 0.8
	for _, rounds := range []int{2, 3, 6, 13, 50} {
		for _, level := range []confidence{reported, stopping} {
			held := 0
			for range runs {
				ratios := make([]float64, rounds)
				for i := range ratios {
					ratios[i] = truth * math.Exp(0.1*random.NormFloat64())
				}
				if in := estimate(ratios, level); in.low <= truth && truth <= in.high {
					held++
				}
			}
			if share := 100 * float64(held) / runs; math.Abs(share-float64(level)) > 2 {
				t.Errorf("with %d rounds, %.1f%% of the %d%% intervals hold it", rounds, share, level)
			}
		}
	}
}

func TestAVerdictNeedsTheWholeInterval(t *testing.T) {
	for _, c := range []struct {
		ratios []float64
		want   verdict
		clear  bool
	}{
		{[]float64{0.5}, undecided, false},
		{[]float64{0.5, 0.51, 0.52}, met, true},
		{[]float64{1, 1, 1}, met, true},
		{[]float64{0.88, 0.9, 0.92}, met, false},
		{[]float64{0.9, 0.95, 1.05}, undecided, false},
		{[]float64{0.99, 1, 1.01}, tied, false},
		{[]float64{1.5, 1.51, 1.52}, missed, true},
		{[]float64{0.5, 0.51, 0.52, 0.5, 0.51, 40}, met, true},
	} {
		g := goal{target: 1}
		made := trialOf(g, map[string][]float64{nginx: slices.Repeat([]float64{1}, len(c.ratios)), meshgate: c.ratios})
		if got, isClear := made.row(g).verdict, len(made.unclear()) == 0; got != c.want || isClear != c.clear {
			t.Errorf("%v: %s, and clear is %t", c.ratios, got, isClear)
		}
	}
}

func TestOnlyRivalsThatCouldChangeAVerdictGetMoreRounds(t *testing.T) {
	made := trialOf(goal{target: 1}, map[string][]float64{"poor": {20, 20, 20}, "close": {9, 11, 10}, meshgate: {10, 10, 10}})
	if got := slices.Sorted(maps.Keys(made.unclear())); !slices.Equal(got, []string{"close", meshgate}) {
		t.Errorf("got %v", got)
	}
}

func TestALimitHoldsForEveryRound(t *testing.T) {
	g := goal{limit: 500, target: 1}
	for worst, want := range map[float64]verdict{499: met, 501: missed} {
		if r := trialOf(g, map[string][]float64{meshgate: {100, 100, worst, 100, 100, 100, 100}}).row(g); r.verdict != want || r.own != worst {
			t.Errorf("got %v for %v", r.verdict, r.own)
		}
	}
}
