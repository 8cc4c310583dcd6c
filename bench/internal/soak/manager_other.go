//go:build !linux

package soak

import (
	"errors"
	"os"
)

var restartSignal os.Signal

type manager struct{}

func startManager(string) (*manager, error) { return nil, errors.New("the soak needs Linux") }

func (*manager) launch(argv []string) (command, env []string, files []*os.File) {
	return argv, nil, nil
}

func (*manager) close() {}
