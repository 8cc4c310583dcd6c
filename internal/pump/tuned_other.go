//go:build !linux

package pump

// NewTuned returns nil, as the tuned engine needs Linux.
func NewTuned(_, _ int) (Movable, error) { return nil, nil }
