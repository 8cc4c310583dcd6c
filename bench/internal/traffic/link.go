package traffic

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const (
	// Heartbeat is how often an idle Receptor link speaks.
	Heartbeat = 10 * time.Second
	// dialTimeout outlasts the 30 s for which a gateway holds a peer by default.
	dialTimeout = 40 * time.Second
	// maxSilence is the silence after which Receptor drops a link.
	maxSilence = 21 * time.Second
	// MaxMessage is the largest message that a relay takes.
	MaxMessage = 1 << 20
	// streamWindow is the most messages that a stream keeps in flight.
	streamWindow = 256
)

// Target is a gateway, or a backend that is dialled directly.
type Target struct {
	Address string
	// Host is the SNI, and the name that the server's certificate must have.
	Host string
	// CA issues each peer a certificate with its own node ID.
	CA *pki.CA
	// Turns, if set, limits how many peers work on their handshakes at once.
	Turns Turns
}

// Pattern is what each link of a swarm sends.
type Pattern struct {
	// Heartbeat, if set, makes an idle link that speaks at this interval.
	// Otherwise the link streams a job's mix of records.
	Heartbeat time.Duration
	// BytesPerSecond paces a stream. Zero is as fast as the echoes return.
	BytesPerSecond int64
	// ReadAfter, if set, makes a stalled reader: until the channel closes, the
	// link reads nothing, and writes until every buffer on the path is full.
	ReadAfter <-chan struct{}
	// ReadFirst is how many bytes a stalled reader takes at full speed before it
	// stalls, so that the buffers on the path have grown as for a download.
	ReadFirst int
	// Size, if set, is that of a stalled reader's messages, and Messages how many it sends before its last.
	Size, Messages int
}

type link struct {
	socket  net.Conn
	ws      *websocket.Conn
	pattern Pattern
	tally   *tally
	// window has an element for each message in flight. It is nil unless it limits them.
	window chan struct{}
}

// dial returns once both ends have introduced themselves.
func dial(ctx context.Context, target Target, identity *pki.Leaf) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", target.Address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	queued, done := target.Turns.queue(ctx, socket)
	ws, err := handshake(queued, target, identity)
	done()
	if !keep() {
		err = fmt.Errorf("no answer within %v", dialTimeout)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return &link{socket: socket, ws: ws}, nil
}

func handshake(socket net.Conn, target Target, identity *pki.Leaf) (*websocket.Conn, error) {
	_, port, _ := net.SplitHostPort(target.Address)
	authority := net.JoinHostPort(target.Host, port)
	config, err := websocket.NewConfig("wss://"+authority+"/", "https://"+authority)
	if err != nil {
		return nil, err
	}
	secure := identity.ClientConfig(target.Host)
	secure.CurvePreferences = []tls.CurveID{tls.X25519} // for Receptor's usual small hello
	ws, err := websocket.NewClient(config, tls.Client(socket, secure))
	if err != nil {
		return nil, err
	}
	ws.PayloadType, ws.MaxPayloadBytes = websocket.BinaryFrame, MaxMessage
	// A stream of made-up packets must never enter a real mesh.
	if node, err := Greet(ws, identity.NodeIDs[0]); err != nil || node != BackendNode {
		return nil, cmp.Or(err, errors.New("the other end is not a load backend"))
	}
	return ws, nil
}

// run sends until finish closes, then waits for the echo of its last message.
// So a nil result means that every byte came back.
func (l *link) run(ctx context.Context, finish <-chan struct{}) error {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = l.socket.Close() })
	if l.pattern.Heartbeat == 0 && l.pattern.ReadAfter == nil {
		l.window = make(chan struct{}, streamWindow)
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		l.send(ctx, finish)
	}()
	err := l.receive(ctx)
	cancel()
	<-sent
	return err
}

// send leaves errors to receive, which sees the same broken socket.
func (l *link) send(ctx context.Context, finish <-chan struct{}) {
	due := time.Now()
	if l.pattern.Heartbeat > 0 {
		due = due.Add(rand.N(l.pattern.Heartbeat)) // Real nodes do not beat in step.
	}
	var message []byte
	for number, last := uint64(0), false; !last; number++ {
		if limit := uint64(l.pattern.Messages); limit > 0 && number == limit {
			due = due.Add(math.MaxInt64)
		}
		last = !sleep(ctx, finish, time.Until(due))
		size, gap := l.pattern.next()
		due = due.Add(gap)
		if l.window != nil {
			select {
			case l.window <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
		message = appendMessage(message[:0], number, size, last)
		if _, err := l.ws.Write(message); err != nil {
			return
		}
		l.tally.bytesSent.Add(int64(size))
	}
}

// next returns the size of a message, and the time from it to the one after.
func (p Pattern) next() (size int, gap time.Duration) {
	if p.Heartbeat > 0 {
		return heartbeatSize, p.Heartbeat
	}
	if p.ReadAfter != nil {
		return cmp.Or(p.Size, mtu), 0 // Small records would take seconds to fill the buffers.
	}
	size = streamSize()
	if p.BytesPerSecond > 0 {
		gap = time.Duration(size) * time.Second / time.Duration(p.BytesPerSecond)
	}
	return size, gap
}

func (l *link) receive(ctx context.Context) error {
	var message []byte
	for number, read := uint64(0), 0; ; number++ {
		if read += len(message); l.pattern.ReadAfter != nil && read >= l.pattern.ReadFirst {
			select {
			case <-l.pattern.ReadAfter:
			case <-ctx.Done():
			}
		}
		_ = l.socket.SetReadDeadline(time.Now().Add(maxSilence))
		if err := websocket.Message.Receive(l.ws, &message); err != nil {
			return err
		}
		roundTrip, last, err := checkEcho(message, number)
		if err != nil {
			return err
		}
		l.tally.messagesChecked.Add(1)
		l.tally.bytesChecked.Add(int64(len(message)))
		if last {
			return nil // Untimed, since all links send their last message at once.
		}
		l.tally.roundTrips.record(roundTrip)
		select {
		case <-l.window:
		default:
		}
	}
}

// sleep reports whether the time passed with finish still open and ctx alive.
func sleep(ctx context.Context, finish <-chan struct{}, duration time.Duration) bool {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-finish:
		case <-ctx.Done():
		}
	}
	select {
	case <-finish:
		return false
	default:
		return ctx.Err() == nil
	}
}
