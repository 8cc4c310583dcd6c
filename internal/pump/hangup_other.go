//go:build !linux

package pump

// HungUp reports whether the other end is known to have closed, without reading.
func HungUp(stream Stream) bool { return stream.Err() != nil }
