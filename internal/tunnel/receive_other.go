//go:build !linux

package tunnel

// receiver has nothing to add to quic-go's own reading here.
type receiver struct{}
