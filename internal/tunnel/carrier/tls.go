package carrier

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// wire is the TCP connection under a TLS carrier. Life is judged here, since on
// a slow path one TLS record can take seconds to arrive.
type wire struct {
	pump.Conn
	source io.Reader
	reads  atomic.Uint64
	// onRead is set before the connection's reader starts.
	onRead func()

	// mu is needed as TLS may answer a key update while it is read.
	mu sync.Mutex
	// corked gathers the records of one call of writeRecords.
	corked *bytes.Buffer
	// written says that anything has been sent.
	written atomic.Bool
}

var corkBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.written.Store(true)
	if w.corked != nil {
		return w.corked.Write(p)
	}
	return w.Conn.Write(p)
}

// writeRecords makes one system call for all of p, where TLS would make one for each record.
func (w *wire) writeRecords(secure io.Writer, p []byte) error {
	records := corkBuffers.Get().(*bytes.Buffer)
	defer corkBuffers.Put(records)
	records.Reset()
	w.mu.Lock()
	w.corked = records
	w.mu.Unlock()
	_, err := secure.Write(p)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = nil
	if err == nil {
		_, err = records.WriteTo(w.Conn)
	}
	return err
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.source.Read(p)
	if n > 0 {
		w.reads.Add(1)
		if w.onRead != nil {
			w.onRead()
		}
	}
	return n, err
}

// DialTLS takes over a TCP connection, and returns once the gateway has accepted the site.
func DialTLS(ctx context.Context, socket pump.Conn, options DialOptions) (*Outbound, error) {
	w := &wire{Conn: socket, source: socket}
	secure := tls.Client(w, siteTLS(options.Credentials, tlsALPN, options.ServerName))
	if err := secure.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	conn := newSegments(secure, w, socket.RemoteAddr(), false)
	conn.start()
	return start(ctx, conn, conn.control, options, conn.running.Wait)
}

// ServeTLS runs a TLS carrier to its end, and closes socket. Opening is what has
// been read from it, and peer its true source. Ctx ends only the handshake.
func (s *Server) ServeTLS(ctx context.Context, socket pump.Conn, opening []byte, peer netip.AddrPort) {
	defer socket.Close()
	defer proxy.Contain(s.Log, func(error) {})
	w := &wire{Conn: socket, source: io.MultiReader(bytes.NewReader(opening), socket)}
	secure, err := s.shake(resource.Observe(ctx, w), w, peer.Addr())
	if err != nil {
		s.Refused(TLS, peer, claimedName(err), err)
		return
	}
	conn := newSegments(secure, w, net.TCPAddrFromAddrPort(peer), true)
	t := s.inbound(conn, conn.control, secure.ConnectionState().PeerCertificates)
	w.onRead = t.showLife
	conn.start()
	defer conn.running.Wait()
	defer t.Close(CodeClosed, "")
	s.Serve(t)
}

var errGivenUp = errors.New("the site gave this dial up while its handshake was queued")

// Queued implements [resource.Observer].
func (*wire) Queued() {}

// Resumed saves the signature for a dial that has been given up.
func (w *wire) Resumed() error {
	// Once answered, a site that hangs up has left an alert that says why.
	if !w.written.Load() && pump.HungUp(w.Conn) {
		return errGivenUp
	}
	return nil
}

func (s *Server) shake(ctx context.Context, w *wire, from netip.Addr) (secure *tls.Conn, err error) {
	ctx, cancel := resource.WithTimeout(ctx, HandshakeTimeout) // By then the site has dialled again.
	defer cancel()
	handshake, err := resource.Handshakes().AdmitTunnel(ctx, from)
	if err != nil {
		return nil, err
	}
	switch err := handshake.Wait(); {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errTooBusy
	case err != nil:
		return nil, err
	}
	credentials := s.Rules.Load().Credentials
	err = handshake.Run(w, func(conn net.Conn) error {
		secure = tls.Server(conn, gatewayTLS(credentials, tlsALPN, *credentials.Pair.Current()))
		return secure.HandshakeContext(ctx)
	})
	return secure, err
}
