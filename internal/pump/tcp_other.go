//go:build !linux && !darwin && !windows

package pump

// setUserTimeout leaves dead links to keepalive, as there is no such option here.
func setUserTimeout(uintptr) {}
