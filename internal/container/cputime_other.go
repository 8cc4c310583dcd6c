//go:build !linux

package container

import "time"

// CPUTime returns 0, as only Linux has a quota to count it against.
func CPUTime() time.Duration { return 0 }
