package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
)

// maxReplyBytes leaves room for the status of over a million connections.
const maxReplyBytes = 1 << 30

// queryTimeout bounds the requests that a healthy gateway answers at once. A reload or an upgrade takes what it takes.
const queryTimeout = 15 * time.Second

// ErrNoGateway means that nothing has the control socket.
var ErrNoGateway = errors.New("no gateway is listening")

// Client talks to a running gateway.
type Client struct {
	// Socket is the control socket's path. If it is empty, the client tries
	// this user's default paths and then the systemd service's.
	Socket string
}

// Status returns the gateway's state, narrowed by filter.
func (c Client) Status(ctx context.Context, filter Filter) (*Status, error) {
	answer, err := c.call(ctx, queryTimeout, request{Command: commandStatus, Filter: filter})
	if err == nil && answer.Status == nil {
		err = errors.New("the reply holds no status; is this a meshgate control socket?")
	}
	return answer.Status, err
}

// Nodes returns every node that the gateway expects or has seen.
func (c Client) Nodes(ctx context.Context) (nodes.List, error) {
	answer, err := c.call(ctx, queryTimeout, request{Command: commandNodes})
	if answer.Nodes == nil {
		return nodes.List{}, cmp.Or(err, errors.New("the reply holds no nodes; is this a meshgate control socket?"))
	}
	return *answer.Nodes, nil
}

// Disconnect closes one connection.
func (c Client) Disconnect(ctx context.Context, id uint64) error {
	_, err := c.call(ctx, queryTimeout, request{Command: commandDisconnect, ID: id})
	return err
}

// Reload has the gateway reload its configuration, and returns the outcome.
func (c Client) Reload(ctx context.Context) (message string, err error) {
	answer, err := c.call(ctx, math.MaxInt64, request{Command: commandReload})
	return answer.Message, err
}

// Upgrade has the gateway hand over to a new process, and returns the outcome.
func (c Client) Upgrade(ctx context.Context) (message string, err error) {
	answer, err := c.call(ctx, math.MaxInt64, request{Command: commandUpgrade})
	return answer.Message, err
}

func (c Client) call(ctx context.Context, timeout time.Duration, asked request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	var answer reply
	err = json.NewEncoder(conn).Encode(asked)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReplyBytes)).Decode(&answer)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return reply{}, fmt.Errorf("the gateway at %s did not answer in time: %w", conn.RemoteAddr(), ctx.Err())
	case err != nil:
		return reply{}, fmt.Errorf("the gateway at %s gave no answer; see its log: %w", conn.RemoteAddr(), err)
	case answer.Error != "":
		return reply{}, errors.New(answer.Error)
	}
	return answer, nil
}

func (c Client) dial(ctx context.Context) (net.Conn, error) {
	paths, sitePaths := c.paths()
	var dialer net.Dialer
	for _, path := range slices.Concat(paths, sitePaths) {
		conn, err := dialer.DialContext(ctx, "unix", asFile(path))
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("permission denied on the control socket %s; run this as the gateway's user or as root", path)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errRefused) && c.Socket != "":
			return nil, fmt.Errorf("control socket: %w", err)
		}
	}
	return nil, fmt.Errorf("%w on %s; start one, or name its socket with --control-socket",
		ErrNoGateway, strings.Join(paths, " or "))
}

// paths lists where a gateway's socket may be, and where a site's, so that a host
// with only meshgate connect needs no flag either.
func (c Client) paths() (gateways, sites []string) {
	if c.Socket != "" {
		return []string{c.Socket}, nil
	}
	// A directory that another user made could hold an impostor's socket.
	directories := slices.DeleteFunc(defaultDirectories(), func(directory string) bool {
		err := checkPrivate(directory)
		return err != nil && !errors.Is(err, fs.ErrNotExist)
	})
	if !slices.Contains(directories, serviceDirectory) {
		directories = append(directories, serviceDirectory)
	}
	for _, directory := range directories {
		gateways = append(gateways, filepath.Join(directory, socketName))
		sites = append(sites, filepath.Join(directory, siteSocketName))
	}
	return gateways, append(sites, siteServiceSocket)
}
