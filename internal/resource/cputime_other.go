//go:build !linux

package resource

import "time"

// CPUTime returns 0, as only Linux has a quota to count it against.
func CPUTime() time.Duration { return 0 }
