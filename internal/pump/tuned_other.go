//go:build !linux

package pump

import "github.com/meshgate/meshgate/internal/budget"

// NewTuned returns nil, as the tuned engine needs Linux.
func NewTuned(_, _ int, _ *budget.Budget) (Movable, error) { return nil, nil }
