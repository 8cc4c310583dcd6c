package mesh

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/process"
)

// Playbook describes a project that prints some lines on each of its hosts.
// The zero value prints one line and ends.
type Playbook struct {
	// Hosts and Lines are at least 1.
	Hosts, Lines int
	// Pause is the time from one line to the next.
	Pause time.Duration
	// Width is the number of random letters in a line. Its event holds them twice.
	Width int
	// Files is the size of the project's other files, which do not compress.
	// The upload is a third larger, as it travels in base64.
	Files int
}

// Printing is a playbook that prints two lines a second.
func Printing(length time.Duration) Playbook {
	const pause = 500 * time.Millisecond
	return Playbook{Lines: int(length/pause) + 1, Pause: pause}
}

// Silent is a playbook that prints nothing between its first line and its last.
func Silent(length time.Duration) Playbook { return Playbook{Lines: 2, Pause: length} }

// The tasks run inside ansible-playbook, so that a dozen jobs fit on two cores.
const playbookText = `- hosts: all
  gather_facts: false
  tasks:
    - debug: {msg: "line {{ item }} %s"}
      loop: "{{ range(%d) | list }}"
      loop_control: {pause: %g}
`

// Payload is a packed project. It can be run any number of times.
type Payload struct {
	data  []byte
	lines int
}

// Size is the number of bytes that a job uploads.
func (p *Payload) Size() int { return len(p.data) }

// Transmit packs a playbook with "ansible-runner transmit", as AWX does.
func (m *Mesh) Transmit(playbook Playbook) (*Payload, error) {
	dir, err := os.MkdirTemp(m.dir, "project")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	hosts, lines := cmp.Or(playbook.Hosts, 1), cmp.Or(playbook.Lines, 1)
	padding := make([]byte, playbook.Files)
	rand.Read(padding)
	text := strings.Repeat(rand.Text(), playbook.Width)[:playbook.Width]
	for name, content := range map[string][]byte{
		"project/site.yml":  fmt.Appendf(nil, playbookText, text, lines, playbook.Pause.Seconds()),
		"project/files.bin": padding,
		// By default Ansible looks for results a thousand times a second, which takes a tenth of a core.
		"project/ansible.cfg": []byte("[defaults]\ninternal_poll_interval = 0.05\n"),
		"inventory/hosts":     fmt.Appendf(nil, "host[1:%d] ansible_connection=local\n", hosts),
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
	}
	var complaints bytes.Buffer
	transmit := process.Command([]string{m.runner, "transmit", dir, "--playbook", "site.yml"}, nil)
	transmit.Stderr = &complaints
	data, err := transmit.Output()
	if err != nil {
		return nil, fmt.Errorf("ansible-runner transmit: %w: %s", err, &complaints)
	}
	return &Payload{data: data, lines: hosts * lines}, nil
}
