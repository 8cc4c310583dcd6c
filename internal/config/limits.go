package config

// The limits on a configuration, each far above real use.
const (
	maxFileSize = 64 << 20
	// maxFileItems bounds lines, commas and brackets together. They can be
	// counted before the parser spends memory on each.
	maxFileItems = 4_000_000
	// maxValues bounds the file with its aliases expanded.
	maxValues    = 5_000_000
	maxValueSize = 4096
	maxRoutes    = 500_000
	maxListeners = 256
	maxBackends  = 1024
	// maxListSize bounds a list of networks or of node patterns.
	maxListSize = 100_000

	// Past these, more messages would not help the operator.
	maxErrors   = 20
	maxWarnings = 1000
)
