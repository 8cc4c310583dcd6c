//go:build !linux

package rig

import (
	"errors"
	"time"
)

var errNeedsLinux = errors.New("measuring a process needs Linux")

// CPUTime needs Linux.
func CPUTime(int) (time.Duration, error) { return 0, errNeedsLinux }

// ReadUsage needs Linux.
func ReadUsage(int) (Usage, error) { return Usage{}, errNeedsLinux }

// Cores needs Linux.
func Cores() ([]int, error) { return nil, errNeedsLinux }

// Pin needs Linux.
func Pin(...int) error { return errNeedsLinux }

// Isolate does nothing without Linux's network namespaces.
func Isolate() (code int, done bool) { return 0, false }

// Isolated is never true without Linux's network namespaces.
func Isolated() bool { return false }
