//go:build !linux

package filewatch

func newNotifier() (notifier, error) { return silence, nil }
