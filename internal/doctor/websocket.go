package doctor

import (
	"bytes"
	"crypto/fips140"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/url"
	"time"

	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/internal/receptor"
)

const (
	// maxReceived is far above an HTTP head and the greeting of any hop.
	maxReceived  = 2 << 20
	closeTimeout = time.Second
	httpPrefix   = "HTTP/"
)

var (
	errNotHTTP     = errors.New("the answer is not HTTP")
	errTooMuch     = errors.New("more than 2 MiB came with no end in sight")
	errNotReceptor = errors.New("the first message is not a Receptor route update")
)

// recordingConn is the connection above TLS. It keeps all that it receives, because
// the WebSocket client's errors do not say what the other end answered.
type recordingConn struct {
	conn     net.Conn
	ws       *websocket.Conn
	received []byte
	wantHTTP bool
}

func (l *recordingConn) Read(p []byte) (int, error) {
	if len(l.received) > maxReceived {
		return 0, errTooMuch
	}
	// A tcp-listener's greeting has no newline, so an HTTP parser would wait for good.
	if l.wantHTTP && len(l.received) >= len(httpPrefix) && !bytes.HasPrefix(l.received, []byte(httpPrefix)) {
		return 0, errNotHTTP
	}
	n, err := l.conn.Read(p)
	l.received = append(l.received, p[:n]...)
	return n, err
}

// Write hides its error: the next Read has the alert that explains it.
func (l *recordingConn) Write(p []byte) (int, error) {
	_, _ = l.conn.Write(p)
	return len(p), nil
}

func (l *recordingConn) Close() error { return l.conn.Close() }

// webSocketConfig asks as a ws-peer does. Its extra header may be a secret, so
// that goes only to a server that the node itself would accept.
func (p *probe) webSocketConfig() *websocket.Config {
	config := &websocket.Config{
		Version:  websocket.ProtocolVersionHybi13,
		Location: p.target.URL,
		Origin:   &url.URL{Scheme: p.target.httpScheme(), Host: p.target.URL.Host},
	}
	if p.judgeHopCertificate().result != Fail {
		config.Header = p.target.Header
	}
	// The library would leave these two out, where Receptor's lets them replace its own.
	if host := config.Header.Get("Host"); host != "" {
		config.Location = new(*p.target.URL)
		config.Location.Host = host
	}
	if origin, err := url.Parse(config.Header.Get("Origin")); err == nil && origin.String() != "" {
		config.Origin = origin
	}
	return config
}

func (l *recordingConn) openWebSocket(config *websocket.Config) (err error) {
	l.wantHTTP = true
	// The accept key is a SHA-1 hash, which protects nothing.
	fips140.WithoutEnforcement(func() { l.ws, err = websocket.NewClient(config, l) })
	return err
}

// readGreeting returns the first Receptor message.
func (l *recordingConn) readGreeting() (none receptor.RouteUpdate, err error) {
	if l.ws != nil {
		// Read as a stream, the message may come in any number of fragments.
		return decodeGreeting(l.ws)
	}
	if _, err := io.ReadFull(l, make([]byte, receptor.FrameHeaderSize)); err != nil {
		return none, err
	}
	return decodeGreeting(l)
}

func decodeGreeting(stream io.Reader) (none receptor.RouteUpdate, err error) {
	message := make([]byte, 1)
	if _, err := io.ReadFull(stream, message); err != nil {
		return none, err
	}
	if !receptor.TypeRouteUpdate.Is(message) {
		return none, errNotReceptor
	}
	var body json.RawMessage
	if err := json.NewDecoder(stream).Decode(&body); err != nil {
		if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
			return none, errNotReceptor
		}
		return none, err
	}
	update, err := receptor.ParseRouteUpdate(append(message, body...))
	if err != nil || update.ForwardingNode == "" {
		return none, errNotReceptor
	}
	return update, nil
}

// close takes leave, so that the gateway logs an orderly end.
func (l *recordingConn) close() {
	_ = l.conn.SetDeadline(time.Now().Add(closeTimeout)) // The socket closes next in any case.
	if l.ws != nil {
		l.ws.Close()
	}
	l.conn.Close()
}
