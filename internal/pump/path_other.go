//go:build !linux

package pump

import "fmt"

func (*Sample) readPath(int) {}

func setCongestion(int, string) (changed bool) { return false }

// SystemCongestion returns nothing, as only Linux tells.
func SystemCongestion() string { return "" }

func tryCongestion(name string) error {
	return fmt.Errorf("choosing the congestion control %s needs Linux", name)
}
