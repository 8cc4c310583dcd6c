package doctor

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/meshgate/meshgate/internal/receptor"
)

// The key and its hash are RFC 6455's example. They protect nothing, so any pair will do.
const (
	openingKey    = "dGhlIHNhbXBsZSBub25jZQ=="
	openingAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
)

var (
	errNotAccepted = errors.New("it lacks the right Sec-WebSocket-Accept")
	errNotReceptor = errors.New("the first message is not a Receptor route update")
)

// openWebSocket asks as a ws-peer does. Its extra header may be a secret, so
// that goes only to a server that the node itself would accept.
func (p *probe) openWebSocket(conn io.Writer, stream *bufio.Reader) (err error) {
	request := &http.Request{URL: p.target.URL, Header: http.Header{
		"Upgrade": {"websocket"}, "Connection": {"Upgrade"}, "Origin": {p.httpScheme() + "://" + p.target.URL.Host},
		"Sec-WebSocket-Version": {"13"}, "Sec-WebSocket-Key": {openingKey},
	}}
	if !p.target.UsesTLS() || p.judgeHopCertificate().Result != Fail {
		maps.Copy(request.Header, p.target.Header)
		request.Host = request.Header.Get("Host")
	}
	_ = request.Write(conn) // The read has the alert that explains a failure.
	p.answer, err = readAnswer(stream)
	if err == nil && !p.answer.accepted {
		return errNotAccepted
	}
	return err
}

// readGreeting reads the first Receptor message.
func (p *probe) readGreeting(stream *bufio.Reader) error {
	message, err := p.readMessage(stream)
	if closed, ok := errors.AsType[wsutil.ClosedError](err); ok {
		p.answer.explanation = closed.Reason
	}
	if err != nil {
		return err
	}
	p.greeting, err = receptor.ParseRouteUpdate(message)
	if err != nil || p.greeting.ForwardingNode == "" {
		return errNotReceptor
	}
	return nil
}

func (p *probe) readMessage(stream *bufio.Reader) (message []byte, err error) {
	if p.target.UsesWebSocket() {
		// A visit is too short for a ping to need its answer.
		message, _, err = wsutil.ReadServerData(bufio.NewReadWriter(stream, bufio.NewWriter(io.Discard)))
		return message, err
	}
	if p.answer.start, err = peekStart(stream); err != nil {
		return nil, err
	}
	if !isFramedGreeting(p.answer.start) {
		return nil, errNotReceptor
	}
	frame := make([]byte, receptor.FrameHeaderSize+receptor.FrameLength(p.answer.start))
	_, err = io.ReadFull(stream, frame)
	return frame[receptor.FrameHeaderSize:], err
}

// takeLeave closes in good order, so that the other end logs no fault.
func (p *probe) takeLeave() {
	_ = p.conn.SetDeadline(time.Now().Add(time.Second)) // The socket closes next in any case.
	if p.answer.accepted {
		_ = wsutil.WriteClientMessage(p.conn, ws.OpClose, ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
	}
	p.conn.Close()
}
