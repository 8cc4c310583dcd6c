//go:build !linux

package systemd

// Notify does nothing: only Linux has systemd.
func Notify(string, ...int) error { return nil }
