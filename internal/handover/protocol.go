// Package handover moves a process's sockets and [State] to the next process:
// directly in an upgrade, and through systemd's descriptor store in a restart.
// [Upgrade] (old.go) and [Store] are the two ways out, and [Inherit] (new.go) is
// the one way in. state.go writes and reads what passes between them.
//
// # An upgrade
//
// The old process starts the new one with its sockets as inherited
// descriptors, and they talk over a channel, which is a Unix socket pair:
//
//	old                          new
//	offer    (the sockets)   ->  loads its configuration
//	                         <-  ready, or failed
//	freezes; the state       ->  rebuilds it, without touching a socket
//	                         <-  ack, or failed
//	commit                   ->  starts moving bytes
//	                         <-  serving
//	closes its tunnels
//	released                 ->  starts reading the UDP socket
//	drains what could not move,
//	and reports on it        ->  shows those links beside its own
//	closes the channel       ->  knows that no old process has links
//
// The guarantees:
//
//   - Until the commit, a failure of the new process loses nothing.
//   - The old process thaws only after it has killed and reaped the new one, and
//     it keeps the channel open until then. So when the new process sees the channel
//     close, the old one is dead, and it carries on if it has the whole state.
//   - Later releases speak this version. They may add fields, which are ignored here.
//
// # A restart
//
// The old process writes the offer, its sockets and the state to a spool, gives
// that to systemd, and exits. Nothing answers, so the guarantees differ:
//
//   - Unless systemd has kept the spool, the old process thaws with nothing lost.
//   - The spool can be read once, so no stream resumes from a stale state.
//   - A link that the new process does not take over is reset, never closed cleanly.
package handover

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
)

const (
	protocolVersion = 1

	// channelVariable tells the new process which descriptor is the channel. It does
	// not start with MESHGATE_, because those names belong to flags.
	channelVariable = "_MESHGATE_UPGRADE_FD"
	channelFD       = 3

	maxMessage   = 1 << 20
	maxErrorText = 16 << 10
)

type step string

const (
	stepOffer    step = "offer"
	stepReady    step = "ready"
	stepPart     step = "part"
	stepAck      step = "ack"
	stepCommit   step = "commit"
	stepServing  step = "serving"
	stepReleased step = "released"
	stepFailed   step = "failed"
)

// message travels as JSON, after its length in four big-endian bytes.
type message struct {
	Step step `json:"step"`

	// In offer and ready.
	Protocol int `json:"protocol,omitempty"`

	// Parts are those that the old process has, and in ready those that it is to send.
	Parts []string `json:"parts,omitempty"`

	// In offer. Detached promises that the new process is left as systemd's child.
	Detached     bool     `json:"detached,omitempty"`
	Executable   string   `json:"executable,omitempty"`
	ProcessGroup int      `json:"process_group,omitempty"`
	Sockets      []Socket `json:"sockets,omitempty"`

	// In ready.
	PID     int    `json:"pid,omitempty"`
	Version string `json:"version,omitempty"`

	// In part, which the blob and then the descriptors follow.
	Name        string `json:"name,omitempty"`
	Size        int64  `json:"size,omitempty"`
	Descriptors int    `json:"descriptors,omitempty"`

	// In failed.
	Error string `json:"error,omitempty"`
}

// refusal is the other process's own account of why it cannot go on.
type refusal string

func (r refusal) Error() string { return string(r) }

func failure(err error) message {
	text := err.Error()
	return message{Step: stepFailed, Error: strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")}
}

func send(channel io.Writer, m message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	_, err = channel.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// receive reads one message and not a byte more: the connections follow on the
// same channel, and a plain read would discard their descriptors.
func receive(channel io.Reader, want step) (message, error) {
	var header [4]byte
	if _, err := io.ReadFull(channel, header[:]); err != nil {
		return message{}, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxMessage {
		return message{}, fmt.Errorf("a message of %d bytes is not meshgate's upgrade protocol", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(channel, body); err != nil {
		return message{}, err
	}
	var m message
	switch err := json.Unmarshal(body, &m); {
	case err != nil:
		return message{}, fmt.Errorf("a message is not meshgate's upgrade protocol: %w", err)
	case m.Step == stepFailed:
		return message{}, refusal(m.Error)
	case m.Step != want:
		return message{}, fmt.Errorf("expected the message %q, but got %.40q", want, m.Step)
	case (want == stepOffer || want == stepReady) && m.Protocol != protocolVersion:
		return message{}, fmt.Errorf("the other process speaks version %d of the upgrade protocol, and this one version %d",
			m.Protocol, protocolVersion)
	}
	return m, nil
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}
