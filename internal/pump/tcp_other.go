//go:build !linux && !darwin && !windows

package pump

import "time"

// setUserTimeout leaves dead links to keepalive, as there is no such option here.
func setUserTimeout(uintptr, time.Duration) {}

func socketQueues(uintptr) Queues { return Queues{} }
