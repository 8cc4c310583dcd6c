package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/proxy"
)

const (
	maxControlClients = 32
	maxRequestBytes   = 16 << 10
	acceptRetryDelay  = 100 * time.Millisecond
)

// A connection to the control socket carries one request and one reply, each a
// line of JSON. After an upgrade the two ends may differ in version, so fields
// can be added but never changed.
type request struct {
	Command string `json:"command"`
	ID      uint64 `json:"id,omitempty"`
	Filter  Filter `json:"filter,omitzero"`
}

type reply struct {
	Error   string      `json:"error,omitempty"`
	Message string      `json:"message,omitempty"`
	Status  *Status     `json:"status,omitempty"`
	Nodes   *nodes.List `json:"nodes,omitempty"`
}

const (
	commandStatus     = "status"
	commandNodes      = "nodes"
	commandDisconnect = "disconnect"
	commandReload     = "reload"
	commandUpgrade    = "upgrade"
)

// Gateway is what the control socket needs of a [proxy.Server].
type Gateway interface {
	Source
	Disconnect(id uint64) bool
}

// ControlServer serves the control socket.
type ControlServer struct {
	Gateway Gateway
	Version string
	// Reload and Upgrade return once the outcome is known, with a line for the
	// operator. They may be called concurrently.
	Reload, Upgrade func() (message string, err error)

	listener net.Listener
	done     chan struct{}
}

// Start begins to answer on listener, which the server owns from here on.
func (s *ControlServer) Start(listener net.Listener) {
	s.listener = listener
	s.done = make(chan struct{})
	go s.accept()
}

// Shutdown stops accepting, and waits until the requests already accepted have
// been answered or ctx ends. It removes the socket's file unless another
// process listens there, as the new one does after an upgrade.
func (s *ControlServer) Shutdown(ctx context.Context) error {
	if s.listener.Close() == nil {
		path := s.listener.Addr().String()
		unlock := lockDirectory(filepath.Dir(path))
		_ = removeStale(path) // A file that stays is harmless: the next ListenControl replaces it.
		unlock()
	}
	select {
	case <-s.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *ControlServer) accept() {
	var clients sync.WaitGroup
	defer close(s.done)
	defer clients.Wait()
	listener := netutil.LimitListener(s.listener, maxControlClients) // Further clients wait in the listen queue.
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, most likely.
			time.Sleep(acceptRetryDelay)
			continue
		}
		clients.Go(func() { s.serve(conn) })
	}
}

func (s *ControlServer) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	answer, err := s.execute(conn)
	if err != nil {
		answer = reply{Error: err.Error()}
	}
	_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout))
	_ = json.NewEncoder(conn).Encode(answer) // A client that has left needs no answer.
}

func (s *ControlServer) execute(conn net.Conn) (answer reply, err error) {
	var asked request
	if err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&asked); err != nil {
		return answer, fmt.Errorf("a request is one JSON object of at most %d bytes: %w", maxRequestBytes, err)
	}
	switch asked.Command {
	case commandStatus:
		answer.Status, err = ReadStatus(s.Gateway, s.Version, asked.Filter)
	case commandNodes:
		answer.Nodes = new(s.Gateway.Nodes(s.Gateway.Connections()))
	case commandDisconnect:
		err = disconnect(s.Gateway, asked.ID)
	case commandReload:
		answer.Message, err = s.Reload()
	case commandUpgrade:
		answer.Message, err = s.Upgrade()
	default:
		err = fmt.Errorf("meshgate %s has no command %.40q", s.Version, asked.Command)
	}
	return answer, err
}

// disconnect waits until the connection has gone, so that a script's next
// status no longer lists it.
func disconnect(gateway Gateway, id uint64) error {
	hasID := func(conn proxy.ConnInfo) bool { return conn.ID == id }
	if !gateway.Disconnect(id) {
		if slices.ContainsFunc(gateway.Connections(), hasID) {
			return fmt.Errorf("connection %d is in the process that an upgrade replaced, which closes it as it drains", id)
		}
		return fmt.Errorf("no connection has the ID %d; meshgate status lists the live ones", id)
	}
	for wait := time.Millisecond; wait < requestTimeout; wait *= 2 {
		time.Sleep(wait)
		if !slices.ContainsFunc(gateway.Connections(), hasID) {
			return nil
		}
	}
	return fmt.Errorf("connection %d was told to close, but is still there", id)
}
