package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit/ports"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// gateway is the real binary, with metrics on, a short drain and otherwise default settings.
type gateway struct {
	dir, binary     string
	argv            []string
	manager         *manager
	listen, metrics *ports.Reservation
	routes, backend string
	control         admin.Client
	first           *process.Process
	// pid is the serving process, which each upgrade changes.
	pid     int
	reloads int
	// keepFiles leaves the log for a look after a failure.
	keepFiles bool
}

// startGateway builds the binary if none is named.
func (s *soak) startGateway(ctx context.Context, group *cgroup) (*gateway, error) {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return nil, err
	}
	g := &gateway{dir: dir, control: admin.Client{Socket: filepath.Join(dir, "control.sock")}, backend: s.steady.Address()}
	err = s.configure(g)
	if err == nil {
		err = g.start(ctx, s.binary, group)
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (s *soak) configure(g *gateway) (err error) {
	if g.listen, err = ports.Reserve(); err != nil {
		return err
	}
	relay, relayErr := relayRoute(s.ca, g.dir, s.relayed.Address())
	tunnel, tunnelErr := tunnelBlock(s.ca, g.dir, g.address())
	g.routes = tunnel + "timeouts: {drain: 2s}\nroutes:\n" +
		route(steadyHost, s.steady.Address()) + route(restartingHost, s.restarting.Address()) + relay
	return errors.Join(relayErr, tunnelErr)
}

func route(host, backend string) string {
	return fmt.Sprintf("  - {host: %s, backends: [%q]}\n", host, backend)
}

func (g *gateway) start(ctx context.Context, binary string, group *cgroup) (err error) {
	if binary == "" {
		if binary, err = rig.Build(g.dir); err != nil {
			return err
		}
	}
	if g.metrics, err = ports.Reserve(); err != nil {
		return err
	}
	if err := g.writeConfig(g.routes); err != nil {
		return err
	}
	if g.manager, err = startManager(filepath.Join(g.dir, "notify")); err != nil {
		return err
	}
	g.binary, g.argv = binary, []string{
		binary, "serve", "--config", g.configFile(), "--listen", g.address(),
		"--metrics-listen", g.metrics.Address(), "--control-socket", g.control.Socket,
	}
	if group != nil {
		g.argv = group.enter(g.argv)
	}
	return g.launch(ctx)
}

func (g *gateway) launch(ctx context.Context) error {
	argv, env, stored := g.manager.launch(g.argv)
	command := process.Command(argv, env)
	command.ExtraFiles = stored
	started, err := process.Start(command, g.logFile())
	if err != nil {
		return err
	}
	g.first, g.pid = started, started.PID()
	err = await(ctx, "the gateway to be ready", func() bool {
		_, err := g.get(ctx, "/readyz")
		return err == nil || g.first.Exited()
	})
	if g.first.Exited() {
		return fmt.Errorf("the gateway did not start: %s", process.Tail(g.first.Log()))
	}
	return err
}

func (g *gateway) close() {
	if g.first != nil {
		_ = g.first.SignalDescendant(g.pid, os.Kill) // It may be gone already.
		g.first.Kill()
	}
	if g.manager != nil {
		g.manager.close()
	}
	for _, port := range []*ports.Reservation{g.listen, g.metrics} {
		if port != nil {
			port.Release()
		}
	}
	if !g.keepFiles {
		_ = os.RemoveAll(g.dir)
	}
}

func (g *gateway) address() string           { return g.listen.Address() }
func (g *gateway) configFile() string        { return filepath.Join(g.dir, "meshgate.yaml") }
func (g *gateway) logFile() string           { return filepath.Join(g.dir, "log") }
func (g *gateway) usage() (rig.Usage, error) { return rig.ReadUsage(g.pid) }

func (g *gateway) writeConfig(text string) error {
	draft := g.configFile() + ".new"
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, g.configFile())
}

func (g *gateway) reload(ctx context.Context) error {
	g.reloads++
	return g.addRoute(ctx, fmt.Sprintf("reload-%d.soak.test", g.reloads))
}

// addRoute replaces the route that it added last, and checks that the change took.
func (g *gateway) addRoute(ctx context.Context, host string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := g.writeConfig(g.routes + route(host, g.backend)); err != nil {
		return err
	}
	if _, err := g.control.Reload(ctx); err != nil {
		return fmt.Errorf("reload: %w", err)
	}
	status, err := g.control.Status(ctx, admin.Filter{Route: host})
	if err == nil && len(status.Routes) != 1 {
		err = fmt.Errorf("a reload did not add the route %s", host)
	}
	return err
}

func (g *gateway) upgrade(ctx context.Context) error { return upgrade(ctx, g.control, &g.pid) }

// upgrade returns once the process with pid has gone, and sets pid to the one that answers in its place.
func upgrade(ctx context.Context, control admin.Client, pid *int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := control.Upgrade(ctx); err != nil {
		return fmt.Errorf("upgrade: %w", err)
	}
	if err := await(ctx, "the old process to exit", func() bool { return !process.Alive(*pid) }); err != nil {
		return err
	}
	status, err := control.Status(ctx, admin.Filter{Limit: 1})
	if err != nil {
		return err
	}
	*pid = status.PID
	return nil
}

// restart does as `systemctl restart` would.
func (g *gateway) restart(ctx context.Context) error {
	if err := g.first.SignalDescendant(g.pid, restartSignal); err != nil {
		return err
	}
	if err := await(ctx, "the gateway to exit for its restart", func() bool { return !process.Alive(g.pid) }); err != nil {
		return err
	}
	return g.launch(ctx)
}

// awaitMetric waits until a gauge, summed over its labels, has this value.
func (g *gateway) awaitMetric(ctx context.Context, name string, want int) error {
	var sum float64
	var scrapeErr error
	err := await(ctx, fmt.Sprintf("%s to be %d", name, want), func() bool {
		sum, scrapeErr = g.sumMetric(ctx, name)
		return scrapeErr != nil || sum == float64(want)
	})
	if err != nil {
		return fmt.Errorf("%w; it is %.0f", err, sum)
	}
	return scrapeErr
}

func (g *gateway) sumMetric(ctx context.Context, name string) (sum float64, err error) {
	exposition, err := g.get(ctx, "/metrics")
	for line := range strings.SplitSeq(exposition, "\n") {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, parseErr := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			sum, err = sum+value, errors.Join(err, parseErr)
		}
	}
	return sum, err
}

// get keeps no connection open, as that would count among the descriptors.
func (g *gateway) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+g.metrics.Address()+path, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
