// Package admin lets an operator see and steer a running gateway: the control
// socket with its client, the read-only HTTP server, and the status page.
// Only the control socket can change anything.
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

	"github.com/meshgate/meshgate/proxy"
)

const (
	maxControlClients = 32
	maxRequestBytes   = 16 << 10
	requestTimeout    = 5 * time.Second
	replyTimeout      = 30 * time.Second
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
	Error   string  `json:"error,omitempty"`
	Message string  `json:"message,omitempty"`
	Status  *Status `json:"status,omitempty"`
}

const (
	commandStatus     = "status"
	commandDisconnect = "disconnect"
	commandReload     = "reload"
	commandUpgrade    = "upgrade"
)

// Observed is the read-only side of a [proxy.Server].
type Observed interface {
	Stats() proxy.Stats
	Connections() []proxy.ConnInfo
}

// Gateway is what the control socket needs of a [proxy.Server].
type Gateway interface {
	Observed
	Disconnect(id uint64) bool
}

// ControlOptions connects the control socket to the gateway.
type ControlOptions struct {
	Gateway Gateway
	Version string
	// Reload and Upgrade return once the outcome is known, with a line for the
	// operator. They may be called concurrently.
	Reload, Upgrade func() (message string, err error)
}

// Control serves the control socket.
type Control struct {
	options  ControlOptions
	listener net.Listener
	// cutOff ends the connections that outstay a Shutdown.
	cutOff context.CancelFunc
	done   chan struct{}
}

// ServeControl starts to answer on listener, which it owns from here on.
func ServeControl(listener net.Listener, options ControlOptions) *Control {
	ctx, cutOff := context.WithCancel(context.Background())
	c := &Control{options: options, listener: listener, cutOff: cutOff, done: make(chan struct{})}
	go c.accept(ctx)
	return c
}

// Shutdown stops accepting, and waits until the requests already accepted have
// been answered or ctx ends. It removes the socket's file unless another
// process listens there, as the new one does after an upgrade.
func (c *Control) Shutdown(ctx context.Context) error {
	defer c.cutOff()
	if c.listener.Close() == nil {
		path := c.listener.Addr().String()
		unlock := lockDirectory(filepath.Dir(path))
		_ = removeStale(path) // A file that stays is harmless: the next Listen replaces it.
		unlock()
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Control) accept(ctx context.Context) {
	var clients sync.WaitGroup
	defer close(c.done)
	defer clients.Wait()
	slots := make(chan struct{}, maxControlClients)
	for {
		slots <- struct{}{} // Further clients wait in the listen queue.
		conn, err := c.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, most likely.
			<-slots
			time.Sleep(acceptRetryDelay)
			continue
		}
		clients.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			c.serve(conn)
		})
	}
}

func (c *Control) serve(conn net.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	var asked request
	var answer reply
	err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&asked)
	if err != nil {
		err = fmt.Errorf("a request is one JSON object of at most %d bytes: %w", maxRequestBytes, err)
	} else {
		answer, err = c.execute(asked)
	}
	if err != nil {
		answer = reply{Error: err.Error()}
	}
	_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout))
	_ = json.NewEncoder(conn).Encode(answer) // A client that has left needs no answer.
}

func (c *Control) execute(asked request) (answer reply, err error) {
	switch asked.Command {
	case commandStatus:
		answer.Status, err = snapshot(c.options.Gateway, c.options.Version, asked.Filter)
	case commandDisconnect:
		err = disconnect(c.options.Gateway, asked.ID)
	case commandReload:
		answer.Message, err = c.options.Reload()
	case commandUpgrade:
		answer.Message, err = c.options.Upgrade()
	default:
		err = fmt.Errorf("meshgate %s has no command %.40q", c.options.Version, asked.Command)
	}
	return answer, err
}

// disconnect waits until the connection has gone, so that a script's next
// status no longer lists it.
func disconnect(gateway Gateway, id uint64) error {
	if !gateway.Disconnect(id) {
		return fmt.Errorf("no connection has the ID %d; meshgate status lists the live ones", id)
	}
	for wait := time.Millisecond; wait < requestTimeout; wait *= 2 {
		time.Sleep(wait)
		if !slices.ContainsFunc(gateway.Connections(), func(conn proxy.ConnInfo) bool { return conn.ID == id }) {
			return nil
		}
	}
	return fmt.Errorf("connection %d was told to close, but is still there", id)
}
