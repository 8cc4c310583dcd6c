package compare

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func entrantsOf(products ...string) (entrants []entrant) {
	for _, product := range products {
		entrants = append(entrants, entrant{product: product, build: build{column: product}})
	}
	return entrants
}

// contestOf takes samples by entrant and round. The last entrant is the subject.
func contestOf(f figure, entrants []entrant, samples [][]float64) *contest {
	c := newContest([]figure{f}, entrants, len(entrants)-1)
	c.samples[0] = samples
	return c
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
		{[]float64{0.5}, tooFew, false},
		{[]float64{0.5, 0.51, 0.52}, met, true},
		{[]float64{1, 1, 1}, met, true},
		{[]float64{0.88, 0.9, 0.92}, met, false},
		{[]float64{0.9, 0.95, 1.05}, tooClose, false},
		{[]float64{1.5, 1.51, 1.52}, missed, true},
		{[]float64{0.5, 0.51, 0.52, 0.5, 0.51, 40}, met, true},
	} {
		made := contestOf(figure{Target: 1}, entrantsOf(nginx, meshgate), [][]float64{slices.Repeat([]float64{1}, len(c.ratios)), c.ratios})
		if got := made.row(0).Verdict; got != c.want || made.clear() != c.clear {
			t.Errorf("%v: %s, and clear is %t", c.ratios, got, made.clear())
		}
	}
}

func TestOnlySettingsThatLeadInNoFigureAreDropped(t *testing.T) {
	c := newContest([]figure{{"cost", false, 1}, {"rate", true, 1}, {"aside", false, 0}},
		entrantsOf(noProxy, "cheap", "fast", "close", "poor", meshgate), 5)
	round := func() {
		for i, values := range [][]float64{{1, 99, 1}, {10, 10, 5}, {20, 20, 5}, {11, 10, 5}, {20, 10, 2}, {90, 1, 4}} {
			if !c.dropped[i] {
				c.add(i, values)
			}
		}
	}
	round()
	for _, want := range [][]bool{{true, false, false, false, true, false}, {true, false, false, true, true, false}} {
		round()
		if c.dropLosers(); !slices.Equal(c.dropped, want) {
			t.Errorf("dropped %v, want %v", c.dropped, want)
		}
	}
	if aside := c.row(2); aside.Rival != "poor" || aside.Rounds != 2 {
		t.Errorf("a dropped setting lost its lead in a figure without a target: %+v", aside)
	}
}
