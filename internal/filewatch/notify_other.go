//go:build !linux

package filewatch

import "time"

// notifier never has news: other systems are polled.
type notifier struct{}

func (*notifier) open() error            { return nil }
func (*notifier) close()                 {}
func (*notifier) watch([]string)         {}
func (*notifier) read(time.Time) []event { return nil }
