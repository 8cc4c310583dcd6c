//go:build !linux

package carrier

// receiver has nothing to add to quic-go's own reading here.
type receiver struct{}

// asksToSegment is false, as only Linux segments.
func asksToSegment([]byte) bool { return false }
