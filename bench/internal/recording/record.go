package recording

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/testkit/mesh"
)

const (
	// JobSize is what the recorded job echoes.
	JobSize   = 4 << 20
	idleNodes = 8
	// idleTime holds at least two heartbeats of every node.
	idleTime = 22 * time.Second
	// SettleTime outlasts the updates and advertisements that a node's joining causes.
	SettleTime = 7 * time.Second
)

const help = `Usage: go run ./bench record [flags]

Taps a live mesh on loopback, idle and then running a job, and stores the size,
direction and time of each TLS record for "bench compare" to replay. It needs
receptor on PATH, a quiet machine, and about 40 s.

`

// Main runs the command and returns its exit code.
func Main(args []string) int {
	flags := pflag.NewFlagSet("record", pflag.ContinueOnError)
	dir := flags.String("dir", "bench/internal/recording", "where to store the recordings")
	flags.Usage = func() { fmt.Print(help, flags.FlagUsages()) }
	err := flags.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench record:", err)
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := store(ctx, *dir); err != nil {
		fmt.Fprintln(os.Stderr, "bench record:", err)
		return 1
	}
	return 0
}

func store(ctx context.Context, dir string) error {
	receptor, err := exec.LookPath("receptor")
	if err != nil {
		return err
	}
	if _, err := os.ReadDir(dir); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	idle, job, err := record(ctx, receptor)
	if err != nil {
		return err
	}
	for name, r := range map[string]Recording{idleFile: idle, jobFile: job} {
		var packed bytes.Buffer
		if err := r.write(&packed); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), packed.Bytes(), 0o644); err != nil {
			return err
		}
		fmt.Printf("%s: %d records in %s\n", name, len(r), r[len(r)-1].At.Round(time.Millisecond))
	}
	return nil
}

// record taps every link of an idle mesh, and then one that carries a job.
func record(ctx context.Context, receptor string) (idle, job Recording, err error) {
	m, err := mesh.Start(mesh.Options{Receptor: receptor})
	if err != nil {
		return nil, nil, err
	}
	t, err := startTap(m.HopAddr(mesh.WSS))
	if err != nil {
		m.Close()
		return nil, nil, err
	}
	defer t.close()
	defer m.Close()

	var worker *mesh.Node // The first to join, so its link is number 0.
	for i := range idleNodes {
		node, err := m.StartNode(mesh.NodeOptions{ID: fmt.Sprint("exec-", i), Peer: "wss://" + t.listener.Addr().String()})
		if err == nil {
			err = m.WaitPing(node.ID)
		}
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			worker = node
		}
	}
	for _, wait := range []time.Duration{SettleTime, idleTime} {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-time.After(wait):
			idle = t.take()
		}
	}
	if _, err := idle.IdleShape(); err != nil {
		return nil, nil, err
	}
	if err := m.RunJob(worker, JobSize); err != nil {
		return nil, nil, err
	}
	for _, message := range t.take() {
		if message.Link == 0 {
			job = append(job, message)
		}
	}
	return idle, job, nil
}
