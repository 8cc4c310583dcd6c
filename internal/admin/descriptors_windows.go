package admin

import "math"

func descriptorLimit() int { return math.MaxInt32 }
