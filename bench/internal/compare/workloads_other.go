//go:build !linux

package compare

var workloads []workload
