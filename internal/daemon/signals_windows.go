package daemon

import "os"

// Windows has no SIGUSR1 or SIGUSR2.
var upgradeSignal, restartSignal os.Signal
