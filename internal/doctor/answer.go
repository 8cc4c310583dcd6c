package doctor

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
)

// maxExplanation is how much of a refusal's body is worth quoting.
const maxExplanation = 200

// answer is what the other end sent above TLS.
type answer struct {
	// start holds its first few bytes.
	start []byte
	// status is 0 unless it was HTTP.
	status int
	// server is the Server header, which Receptor never sends.
	server string
	date   time.Time
	// explanation is a refusal's text, or the reason in a WebSocket close frame.
	explanation string
}

func readAnswer(received []byte) answer {
	a := answer{start: received[:min(len(received), 40)]}
	stream := bufio.NewReader(bytes.NewReader(received))
	response, err := http.ReadResponse(stream, nil)
	if err != nil {
		return a
	}
	defer response.Body.Close()
	a.status, a.server, a.date = response.StatusCode, response.Header.Get("Server"), dateOf(response)
	if a.status == http.StatusSwitchingProtocols {
		a.explanation = closeReason(stream)
	} else {
		a.explanation = explanation(response.Header.Get("Content-Type"), response.Body)
	}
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

func closeReason(frames io.Reader) string {
	header, err := ws.ReadHeader(frames)
	if err != nil || header.OpCode != ws.OpClose {
		return ""
	}
	payload, _ := io.ReadAll(io.LimitReader(frames, min(header.Length, ws.MaxControlFramePayloadSize))) // A part will do.
	_, reason := ws.ParseCloseFrameData(payload)
	return reason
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
