package compare

import (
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

type verdict string

const (
	met      verdict = "met"
	missed   verdict = "missed"
	tooClose verdict = "too close to call"
	tooFew   verdict = "too few rounds to call"
)

func (f figure) meets(ratio float64) bool {
	return ratio == f.Target || ratio > f.Target == f.HigherIsBetter
}

func (f figure) judge(in interval) verdict {
	switch {
	case in.high == 0:
		return tooFew
	case f.meets(in.low) != f.meets(in.high):
		return tooClose
	case f.meets(in.low):
		return met
	default:
		return missed
	}
}

// quantile returns the value that a share of the others do not exceed.
func quantile[T ~int64 | ~float64](values []T, share float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(share*float64(len(sorted)-1)+0.5)]
}
