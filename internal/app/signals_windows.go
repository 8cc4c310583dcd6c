package app

import "os"

// Windows has no SIGUSR2.
func notifyUpgrade(chan<- os.Signal) {}
