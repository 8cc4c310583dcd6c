//go:build unix

package admin

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// browser drives one tab of headless Chromium with the DevTools protocol, whose
// messages are JSON that ends in a NUL, on descriptors 3 and 4.
type browser struct {
	commands, replies *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
}

type devToolsReply struct {
	ID     int
	Error  *struct{ Message string }
	Result struct {
		TargetID, SessionID string
		// Data is a screenshot, and Result the value of an expression.
		Data   []byte
		Result struct{ Value json.RawMessage }
	}
}

func startBrowser(t *testing.T) *browser {
	argv := []string{
		testkit.Program(t, "chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir=" + testkit.ShortDir(t),
	}
	if os.Geteuid() == 0 {
		argv = append(argv, "--no-sandbox") // Chromium will not start as root with it.
	}
	pipe := func() (reader, writer *os.File) {
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
		return reader, writer
	}
	theirCommands, commands := pipe()
	replies, theirReplies := pipe()
	cmd := process.Command(argv, []string{"HOME=" + testkit.ShortDir(t), "TMPDIR=" + testkit.ShortDir(t)})
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	testkit.StartCommand(t, cmd)
	_ = theirReplies.Close()

	b := &browser{commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	target := b.call(t, "Target.createTarget", `{"url":"about:blank"}`).Result.TargetID
	b.session = b.call(t, "Target.attachToTarget", fmt.Sprintf(`{"targetId":%q,"flatten":true}`, target)).Result.SessionID
	return b
}

// call fails the test on an error. Runtime.evaluate is exempt, as it fails
// while one page gives way to the next.
func (b *browser) call(t *testing.T, method, params string) devToolsReply {
	t.Helper()
	b.lastID++
	must.Get(fmt.Fprintf(b.commands, `{"id":%d,"sessionId":%q,"method":%q,"params":%s}`+"\x00", b.lastID, b.session, method, params))
	_ = b.replies.SetReadDeadline(time.Now().Add(2 * testkit.Patience))
	for {
		message, err := b.reader.ReadBytes(0)
		if err != nil {
			t.Fatalf("%s: %v", method, err)
		}
		var reply devToolsReply
		if json.Unmarshal(message[:len(message)-1], &reply) != nil || reply.ID != b.lastID {
			continue
		}
		if reply.Error != nil && method != "Runtime.evaluate" {
			t.Fatalf("%s: %s", method, reply.Error.Message)
		}
		return reply
	}
}

func (b *browser) holds(t *testing.T, expression string) bool {
	t.Helper()
	reply := b.call(t, "Runtime.evaluate", fmt.Sprintf(`{"expression":%q}`, expression))
	return string(reply.Result.Result.Value) == "true"
}

func (b *browser) await(t *testing.T, expression string) {
	t.Helper()
	testkit.Eventually(t, expression, func() bool { return b.holds(t, `document.readyState == "complete" && `+expression) })
}

func (b *browser) open(t *testing.T, url string) {
	t.Helper()
	b.holds(t, "window.outdated = true")
	b.call(t, "Page.navigate", fmt.Sprintf(`{"url":%q}`, url))
	b.await(t, fmt.Sprintf("!window.outdated && location.href == %q", url))
}
