//go:build !linux

package sockets

import (
	"errors"
	"os"
)

// FromSystemd returns nothing: only Linux has socket activation.
func FromSystemd() ([]Socket, []int, error) { return nil, nil, nil }

func inspect(Socket) (held, error)       { return held{}, errors.ErrUnsupported }
func duplicate(Socket) (*os.File, error) { return nil, errors.ErrUnsupported }
func release(Socket)                     {}
