//go:build !linux

package compare

var suites []suite
