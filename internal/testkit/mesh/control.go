package mesh

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"
)

// session is a conversation with a node's control service. Each read and
// write gets the whole timeout afresh.
type session struct {
	conn    *net.UnixConn
	replies *bufio.Reader
	timeout time.Duration
}

func (n *Node) openSession(timeout time.Duration) (*session, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(n.dir, "control.sock")})
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, timeout: timeout}
	s.replies = bufio.NewReader(s)
	if _, err := s.expect("Receptor Control"); err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) Read(p []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(s.timeout)) // Read reports a closed socket.
	return s.conn.Read(p)
}

func (s *session) Write(p []byte) (int, error) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout)) // Write reports a closed socket.
	return s.conn.Write(p)
}

// ask sends a command and returns the reply, which must start with prefix.
func (s *session) ask(command, prefix string) (string, error) {
	if _, err := fmt.Fprintln(s, command); err != nil {
		return "", err
	}
	return s.expect(prefix)
}

func (s *session) expect(prefix string) (string, error) {
	line, err := s.replies.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("waiting for %q from Receptor: %w", prefix, err)
	}
	if !strings.HasPrefix(line, prefix) {
		return "", fmt.Errorf("expected %q from Receptor, got %q", prefix, line)
	}
	return line, nil
}

// submit creates a unit of work, whose input is then written to the session.
func (s *session) submit(on *Node, fields string) (unit string, err error) {
	const created = "Work unit created with ID "
	request := fmt.Sprintf(`{"command":"work","subcommand":"submit","node":%q,"tlsclient":"client",%s}`, on.ID, fields)
	reply, err := s.ask(request, created)
	unit, _, _ = strings.Cut(strings.TrimPrefix(reply, created), ".")
	return unit, err
}

// endInput returns once the unit has started, or waits for its node.
func (s *session) endInput() error {
	if err := s.conn.CloseWrite(); err != nil {
		return err
	}
	_, err := s.expect("{")
	return err
}

// Ping sends one ping from the control node.
func (m *Mesh) Ping(node string) error { return m.ping(node, patience) }

// WaitPing pings a node until it answers.
func (m *Mesh) WaitPing(node string) error {
	// A ping sent before the way back is known is lost, so do not wait it out.
	return retry(func() error { return m.ping(node, time.Second) })
}

func (m *Mesh) ping(node string, timeout time.Duration) error {
	s, err := m.Control.openSession(timeout)
	if err != nil {
		return err
	}
	defer s.conn.Close()
	line, err := s.ask("ping "+node, "{")
	if err != nil {
		return fmt.Errorf("ping %s: %w", node, err)
	}
	var reply struct{ Success bool }
	if json.Unmarshal([]byte(line), &reply) != nil || !reply.Success {
		return fmt.Errorf("ping %s: %s", node, strings.TrimSpace(line))
	}
	return nil
}
