//go:build !linux

package systemd

import "errors"

// Notify does nothing: only Linux has systemd.
func Notify(string, ...int) error { return nil }

// Open fails: only Linux has systemd.
func (*Service) Open(string) error { return errors.ErrUnsupported }

// AsUser fails: only Linux changes the rights of one thread.
func AsUser(int, int, []int, func()) error { return errors.ErrUnsupported }
