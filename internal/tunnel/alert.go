package tunnel

// The TLS alerts that a peer is refused with.
const (
	AlertAccessDenied     = 49
	AlertInternalError    = 80
	AlertUnrecognizedName = 112
)

// AlertRecord is the fatal alert that tells a peer why it was turned away.
func AlertRecord(alert byte) []byte { return []byte{21, 3, 3, 0, 2, 2, alert} }

// Signal wakes the goroutine that waits on a channel of capacity one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
