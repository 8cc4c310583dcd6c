//go:build !linux

package pump

import "github.com/meshgate/meshgate/internal/resource"

// NewTuned returns nil, as the tuned engine needs Linux.
func NewTuned(_, _ int, _ *resource.Budget) (Movable, error) { return nil, nil }
