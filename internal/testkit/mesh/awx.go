package mesh

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// runnerConfig is how AWX sets up its nodes. It takes the mesh's directory and
// the path of ansible-runner. Every node can sign, so that any can be a control node.
const runnerConfig = `- work-signing: {privatekey: '%[1]s/work.key', tokenexpiration: 1m}
- work-verification: {publickey: '%[1]s/work.pub'}
- work-command: {worktype: ansible-runner, command: '%[2]s', params: worker, allowruntimeparams: true, verifysignature: true}
`

func (m *Mesh) writeSigningKeys() error {
	key, err := rsa.GenerateKey(rand.Reader, 4096) // AWX's size, which sets that of each signature.
	if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return err
	}
	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(m.dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	return errors.Join(write("work.key", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)), write("work.pub", "PUBLIC KEY", public))
}

// RunPlaybook has this node, as a control node, run a job on another as AWX
// does: it submits signed work, reads the events, and releases the unit. The job
// must succeed with every line, and no wait may last longer than limit.
func (n *Node) RunPlaybook(on *Node, payload *Payload, limit time.Duration) error {
	dir := filepath.Join(on.dir, "awx_"+rand.Text())
	return n.runWork(on, "--private-data-dir="+dir+" --delete", payload.data, limit, func(results io.Reader) error {
		return readEvents(results, payload.lines)
	})
}

// CheckHealth runs AWX's health check on another node.
func (n *Node) CheckHealth(on *Node, limit time.Duration) error {
	return n.runWork(on, "--worker-info", nil, limit, func(results io.Reader) error {
		report, err := io.ReadAll(results)
		if err == nil && !bytes.Contains(report, []byte("runner_version")) {
			return fmt.Errorf("the health check printed %q", report)
		}
		return err
	})
}

func (n *Node) runWork(on *Node, params string, input []byte, limit time.Duration, read func(io.Reader) error) error {
	on.submissions.Add(1)
	unit, err := n.submitSigned(on, params, input, limit)
	on.submissions.Add(-1)
	if err != nil {
		return err
	}
	s, err := n.openSession(limit)
	if err != nil {
		return err
	}
	defer s.conn.Close()
	if _, err := s.ask("work results "+unit, "Streaming"); err != nil {
		return err
	}
	// Receptor 1.6 ends the results only after this.
	if err := s.conn.CloseWrite(); err != nil {
		return err
	}
	if err := read(s.replies); err != nil {
		status, _ := n.command("work status "+unit, limit) // It only adds to the error.
		return fmt.Errorf("%w; the unit is %s", err, status)
	}
	_, err = n.command("work release "+unit, limit)
	return err
}

// Submissions counts the jobs and health checks that are being sent to this node.
func (n *Node) Submissions() int { return int(n.submissions.Load()) }

func (n *Node) submitSigned(on *Node, params string, input []byte, limit time.Duration) (unit string, err error) {
	s, err := n.openSession(limit)
	if err != nil {
		return "", err
	}
	defer s.conn.Close()
	unit, err = s.submit(on, fmt.Sprintf(`"worktype":"ansible-runner","signwork":"true","params":%q`, params))
	if err != nil {
		return "", err
	}
	if _, err := s.Write(input); err != nil {
		return "", err
	}
	return unit, s.endInput()
}

// command sends one command to the node's control service, and returns its reply.
func (n *Node) command(command string, limit time.Duration) (string, error) {
	s, err := n.openSession(limit)
	if err != nil {
		return "", err
	}
	defer s.conn.Close()
	reply, err := s.ask(command, "{")
	return strings.TrimSpace(reply), err
}

// readEvents follows a worker's output to its end. The artifacts come in lines that are not JSON.
func readEvents(results io.Reader, wantLines int) error {
	status, printed := "", 0
	lines := bufio.NewScanner(results)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		if bytes.HasSuffix(lines.Bytes(), []byte(`{"eof": true}`)) {
			if status != "successful" || printed != wantLines {
				return fmt.Errorf("the job is %q, with %d of %d lines", status, printed, wantLines)
			}
			return nil
		}
		var message struct{ Event, Status string }
		if json.Unmarshal(lines.Bytes(), &message) != nil {
			continue
		}
		if message.Status != "" {
			status = message.Status
		}
		if message.Event == "runner_item_on_ok" {
			printed++
		}
	}
	return errors.Join(fmt.Errorf("the output ended as %q, after %d of %d lines", status, printed, wantLines), lines.Err())
}
