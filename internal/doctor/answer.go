package doctor

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/receptor"
)

const (
	// maxReceived is far above an HTTP head and the greeting of any hop.
	maxReceived = 2 << 20
	// maxExplanation is how much of a refusal's body is worth quoting.
	maxExplanation = 200
	httpPrefix     = "HTTP/"
)

var errNotHTTP = errors.New("the answer is not HTTP")

// answer is what the other end sent above TLS.
type answer struct {
	// start holds its first few bytes.
	start []byte
	// status is 0 unless it was HTTP.
	status int
	// accepted means that it switched to WebSocket.
	accepted bool
	// server is the Server header, which Receptor never sends.
	server string
	date   time.Time
	// explanation is a refusal's text, or the reason in a WebSocket close frame.
	explanation string
}

func boundedReader(conn io.Reader) *bufio.Reader {
	return bufio.NewReader(io.LimitReader(conn, maxReceived))
}

// peekStart returns the first few bytes of a stream, which tell its protocol.
func peekStart(stream *bufio.Reader) ([]byte, error) {
	_, err := stream.Peek(len(httpPrefix))
	start, _ := stream.Peek(min(stream.Buffered(), 40)) // They are there.
	return bytes.Clone(start), err
}

// readAnswer reads an HTTP response. After an error, the answer still has its start.
func readAnswer(stream *bufio.Reader) (a answer, err error) {
	if a.start, err = peekStart(stream); err != nil {
		return a, err
	}
	// A tcp-listener's greeting has no newline, so an HTTP parser would wait for good.
	if !bytes.HasPrefix(a.start, []byte(httpPrefix)) {
		return a, errNotHTTP
	}
	response, err := http.ReadResponse(stream, nil) //nolint:bodyclose // Closing would read all of it.
	if err != nil {
		return a, err
	}
	a.status, a.server = response.StatusCode, response.Header.Get("Server")
	a.date, _ = http.ParseTime(response.Header.Get("Date")) // Zero stands for none.
	a.accepted = a.status == http.StatusSwitchingProtocols && response.Header.Get("Sec-WebSocket-Accept") == openingAccept
	a.explanation = explanation(response.Header.Get("Content-Type"), response.Body)
	return a, nil
}

// ask sends a request over a connection of its own, and returns whatever answer comes in time.
func (p *probe) ask(ctx context.Context, withTLS bool, request string) answer {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	again := &probe{target: p.target, options: p.options, proxy: p.proxy, client: p.client}
	if again.connect(ctx) != nil {
		return answer{}
	}
	defer again.takeLeave()
	if withTLS && !again.secure(ctx) {
		return answer{}
	}
	defer context.AfterFunc(ctx, func() { again.conn.Close() })()
	_, _ = io.WriteString(again.conn, request) // After a failure, no answer comes.
	a, _ := readAnswer(boundedReader(again.conn))
	return a
}

// explanation returns the first line of a body that is not a web page.
func explanation(contentType string, body io.Reader) string {
	if strings.Contains(contentType, "html") {
		return ""
	}
	start, _ := io.ReadAll(io.LimitReader(body, maxExplanation)) // A part will do.
	line, _, _ := strings.Cut(strings.TrimSpace(string(start)), "\n")
	return line
}

// saying quotes the explanation as the end of a sentence.
func (a answer) saying() string {
	if a.explanation == "" {
		return ""
	}
	return ", saying " + strconv.Quote(a.explanation)
}

// isFramedGreeting recognises the first bytes from a Receptor tcp-listener.
func isFramedGreeting(start []byte) bool {
	return len(start) > receptor.FrameHeaderSize+1 &&
		receptor.TypeRouteUpdate.Is(start[receptor.FrameHeaderSize:]) && start[receptor.FrameHeaderSize+1] == '{'
}

func statusText(status int) string {
	return strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
}
