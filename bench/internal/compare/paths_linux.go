package compare

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
)

// An entrant's name ends in one of these, unless it uploads on the lossy path.
const (
	printing = ", printing"
	clean    = ", no loss"
	slow     = ", 4 Mbit/s"
)

// stagger is the time from one job's start to the next. It keeps most of them
// from starting ansible-playbook at once, which is all the CPU that they need.
const stagger = 1300 * time.Millisecond

// lane is one entrant, with a path and a node of its own.
type lane struct {
	suffix  string
	entrant func(field) entrant
}

func lanes(t *trial) []lane {
	gateway := func(f field) entrant { return f.meshgate() }
	site := func(f field) entrant { return f.tunnel(tunnel, "auto") }
	all := []lane{
		{"", field.nginx}, {"", func(f field) entrant { return f.haproxy(untuned) }}, {"", gateway}, {"", site},
		{printing, field.nginx}, {printing, site},
		{clean, field.nginx}, {clean, gateway},
		{slow, field.nginx}, {slow, gateway},
	}
	var major, minor int
	_, _ = fmt.Sscanf(t.builds[haproxy].version, "%d.%d", &major, &minor) // Zero is too old.
	if major*100+minor < 303 {
		fmt.Fprintln(os.Stderr, haproxyBBR+": left out, since it takes version 3.3")
		return all
	}
	return append(all, lane{"", func(f field) entrant { return f.haproxy(withBBR) }})
}

func (l lane) path() mirror.Path {
	path := mirror.Path{Delay: 50 * time.Millisecond, BitsPerSecond: 100e6, Loss: 0.01, MTU: 1500}
	switch l.suffix {
	case clean:
		path.Loss = 0
	case slow:
		path.Loss, path.BitsPerSecond = 0, 4e6
	}
	return path
}

// distantJobs runs jobs as AWX does, on distant nodes. They mostly wait for the network, so they run side by side.
func distantJobs(t *trial) error {
	runner, err := exec.LookPath("ansible-runner")
	if err != nil {
		return cannotRun("ansible-runner is not on PATH")
	}
	options, lanes := mesh.Options{Runner: runner}, lanes(t)
	paths := make([]*mirror.Mirror, len(lanes))
	for i, lane := range lanes {
		if paths[i], err = openPath(lane.path()); err != nil {
			return err
		}
		defer paths[i].Close()
		options.HopHosts = append(options.HopHosts, paths[i].Far.String())
	}
	l, err := startLive(t, options)
	if err != nil {
		return err
	}
	defer l.Close()
	// The upload is in base64, and each line is printed twice.
	upload, uploadErr := l.Transmit(mesh.Playbook{Files: 2 << 20 * 3 / 4})
	output, outputErr := l.Transmit(mesh.Playbook{Lines: 16, Width: 64 << 10})
	if err := errors.Join(uploadErr, outputErr); err != nil {
		return err
	}

	entrants := make([]entrant, len(lanes))
	for i, lane := range lanes {
		l.serverName, l.path = anyName, paths[i]
		entrants[i] = lane.entrant(l.field)
		entrants[i].name += lane.suffix
	}
	nodes, err := l.joinEach(entrants)
	if err != nil {
		return err
	}
	return t.sideBySide(func(name string) error {
		payload := upload
		if strings.HasSuffix(name, printing) {
			payload = output
		}
		return l.Control.RunPlaybook(nodes[t.running[name]], payload, time.Minute)
	})
}

// sideBySide times a job of each running entrant in each round. One that is still busy runs its next job late.
func (t *trial) sideBySide(job func(name string) error) error {
	names := slices.Collect(maps.Keys(t.running))
	// The last round's slowest job needs about as long again as the round.
	roundTime := time.Duration(len(names)) * stagger
	count := min(max(int((t.budget+t.extraTime-time.Since(t.began))/roundTime)-1, t.fewestRounds()), t.options.rounds)
	var jobs errgroup.Group
	var results sync.Mutex
	busy := map[string]*sync.Mutex{}
	for _, name := range names {
		busy[name] = new(sync.Mutex)
	}
	for range count {
		r := round{}
		t.rounds = append(t.rounds, r)
		rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			jobs.Go(func() error {
				busy[name].Lock()
				defer busy[name].Unlock()
				began := time.Now()
				if err := job(name); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				results.Lock()
				defer results.Unlock()
				r[name] = []float64{time.Since(began).Seconds()}
				return nil
			})
			if err := t.sleep(stagger); err != nil {
				return err // The mesh's end stops the jobs.
			}
		}
	}
	return jobs.Wait()
}
