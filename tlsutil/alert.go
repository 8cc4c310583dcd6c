package tlsutil

// Alert is the description byte of a TLS alert.
type Alert uint8

// The alerts with which a proxy refuses a client.
const (
	AlertAccessDenied     Alert = 49
	AlertDecodeError      Alert = 50
	AlertInternalError    Alert = 80
	AlertUnrecognizedName Alert = 112
)

const (
	alertLevelWarning = 1
	alertLevelFatal   = 2
)

// Record returns the fatal alert as a plaintext record, which a client of any
// TLS version reads in place of a ServerHello.
func (a Alert) Record() []byte {
	return []byte{recordAlert, 3, 3, 0, 2, alertLevelFatal, byte(a)}
}
