package mesh

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"time"
)

// Job is a unit of work that echoes random input.
type Job struct {
	// open reaches the control service that has the unit.
	open    func() (*session, error)
	upload  *session
	node    *Node
	unit    string
	sent    int64
	written hash.Hash
}

// RunJob has the control node send size random bytes to a node as remote
// work, as AWX does, and compares the checksum of what comes back.
func (m *Mesh) RunJob(node *Node, size int64) error { return m.RunJobWithin(node, size, patience) }

// RunJobWithin is RunJob with a limit on each wait, for a job whose link is cut.
func (m *Mesh) RunJobWithin(node *Node, size int64, limit time.Duration) error {
	job, err := submit(node, func() (*session, error) { return m.Control.openSession(limit) })
	if err != nil {
		return err
	}
	defer job.Close()
	if err := job.write(size); err != nil {
		return err
	}
	return job.Finish()
}

// StartJob starts a job whose upload the caller paces with [Job.Send].
//
// A control node would store the whole input before it sent any. So this job
// does what the control node does next: it opens a stream across the mesh to
// the node's own control service and submits the work there.
func (m *Mesh) StartJob(node *Node) (*Job, error) {
	return submit(node, func() (*session, error) {
		s, err := m.Control.openSession(patience)
		if err != nil {
			return nil, err
		}
		if _, err = s.ask("connect "+node.ID+" control client", "Connecting"); err == nil {
			_, err = s.expect("Receptor Control")
		}
		if err != nil {
			s.conn.Close()
			return nil, err
		}
		return s, nil
	})
}

func submit(node *Node, open func() (*session, error)) (*Job, error) {
	upload, err := open()
	if err != nil {
		return nil, err
	}
	unit, err := upload.submit(node, `"worktype":"echo"`)
	if err != nil {
		upload.conn.Close()
		return nil, err
	}
	return &Job{open: open, upload: upload, node: node, unit: unit, written: sha256.New()}, nil
}

// Send uploads size more bytes and waits until the node has them. To have
// bytes in flight during an event, call it from another goroutine.
func (j *Job) Send(size int64) error {
	if err := j.write(size); err != nil {
		return err
	}
	return retry(func() error {
		if received := j.Received(); received < j.sent {
			return fmt.Errorf("the node has %d of %d bytes", received, j.sent)
		}
		return nil
	})
}

func (j *Job) write(size int64) error {
	n, err := io.CopyN(io.MultiWriter(j.upload, j.written), rand.Reader, size)
	j.sent += n
	if err != nil {
		return fmt.Errorf("upload cut after %d bytes: %w", j.sent, err)
	}
	return nil
}

// Received returns how much input the node has stored. It may be called
// during Send.
func (j *Job) Received() int64 {
	input, err := os.Stat(filepath.Join(j.node.dir, j.node.ID, j.unit, "stdin"))
	if err != nil {
		return 0
	}
	return input.Size()
}

// Finish is EndInput and then CheckOutput.
func (j *Job) Finish() error {
	if err := j.EndInput(); err != nil {
		return err
	}
	return j.CheckOutput()
}

// EndInput ends the upload, and returns once the job has started.
func (j *Job) EndInput() error {
	defer j.Close()
	return j.upload.endInput()
}

// CheckOutput reads the job's output, and compares the checksums. After
// [Mesh.StartJob] it asks only once, where a control node would ask again after a cut.
func (j *Job) CheckOutput() error {
	results, err := j.open()
	if err != nil {
		return err
	}
	defer results.conn.Close()
	if _, err := results.ask("work results "+j.unit, "Streaming"); err != nil {
		return err
	}
	read := sha256.New()
	if n, err := io.CopyN(read, results.replies, j.sent); err != nil {
		return fmt.Errorf("the job's output ended after %d of %d bytes: %w", n, j.sent, err)
	}
	if got, want := read.Sum(nil), j.written.Sum(nil); !bytes.Equal(got, want) {
		return fmt.Errorf("the job's output has SHA-256 %x, its input %x", got, want)
	}
	return nil
}

// Close abandons the upload, and ends a write that is blocked.
func (j *Job) Close() { j.upload.conn.Close() }
