// Package generator plays both the clients and the backend of a passthrough
// proxy, on one thread and raw descriptors, so that it costs less than what it
// measures. Each client sends a real ClientHello and then opaque bytes.
//
// It needs Linux.
package generator
