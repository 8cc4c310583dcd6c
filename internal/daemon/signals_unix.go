//go:build unix

package daemon

import (
	"os"
	"syscall"
)

var (
	upgradeSignal os.Signal = syscall.SIGUSR2
	// restartSignal is the unit's RestartKillSignal, which tells a restart from a stop.
	restartSignal os.Signal = syscall.SIGUSR1
)
