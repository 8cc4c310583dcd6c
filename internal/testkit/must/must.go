// Package must stops a test at an error in its set-up or I/O. It imports nothing of
// the project, so the tests of any package can use it.
package must

import "testing"

// Succeed fails the test at once if there is an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get returns the value, and panics if there is an error.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
