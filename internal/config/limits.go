package config

// The limits on a configuration, each far above real use.
const (
	maxBackends = 1024
)
