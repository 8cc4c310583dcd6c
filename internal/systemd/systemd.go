// Package systemd is what meshgate needs of systemd beyond a plain notification:
// the descriptor store, barriers, and what the installed unit will run.
package systemd

import (
	"os"
	"runtime"
)

const notifyVariable = "NOTIFY_SOCKET"

// Supervised reports whether a service manager listens to this process.
func Supervised() bool { return runtime.GOOS == "linux" && os.Getenv(notifyVariable) != "" }

// InUnit reports whether that manager is systemd itself, and not one that only speaks its protocol.
func InUnit() bool { return Supervised() && os.Getenv("INVOCATION_ID") != "" }
