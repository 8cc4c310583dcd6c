package daemon

import (
	"errors"
	"net"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/filewatch"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/relay"
	"github.com/meshgate/meshgate/proxy"
)

// firstSyncWait is how long peers wait in the listen queue for the cluster's
// routes. After that the other routes must not depend on the API server.
const firstSyncWait = 5 * time.Second

const portableEngine = "portable"

var errStopping = errors.New("the gateway is shutting down")

// start brings the gateway up: by itself, in an upgrade, or after a restart.
func (g *gateway) start() (err error) {
	g.inherited, err = handover.Inherit(g.log)
	g.sockets, g.executable = g.inherited.Sockets, g.inherited.Executable
	if err != nil {
		return err
	}
	if g.flags.Config != "" {
		g.watchFile()
	}
	if err := g.assemble(); err != nil {
		return err
	}
	settings, err := g.firstSettings()
	if err != nil {
		return ConfigError{err}
	}
	if err := g.exportMetrics(); err != nil {
		return err
	}
	if err := g.watchCluster(); err != nil {
		return err
	}
	if err := g.bindAfterRestart(func() error { return g.apply(settings) }); err != nil {
		return err
	}
	if err := g.bindAfterRestart(g.bindAdmin); err != nil {
		return err
	}
	g.sockets.CloseInherited()

	if g.inherited.Predecessor == nil {
		err = g.startAlone()
	} else {
		err = g.takeOver(g.inherited.Predecessor)
	}
	if err != nil {
		return err
	}
	g.startListening()
	g.feedWatchdog()
	if g.routesLoaded() {
		g.announceReady()
	}
	return nil
}

// failToStart tells the old process, if there is one, and returns the error to exit with.
func (g *gateway) failToStart(err error) error {
	if g.inherited.Predecessor != nil {
		g.inherited.Predecessor.Refuse(err)
	} else if !errors.Is(err, handover.ErrOffer) {
		return err
	}
	g.log.Error("cannot take over from the old process", "error", err)
	return ErrLogged
}

func (g *gateway) firstSettings() (*config.Settings, error) {
	switch {
	case g.options.Site != nil:
		return g.assembleSite()
	case g.inherited.Predecessor != nil:
		return config.Reload(g.flags)
	default:
		return config.Load(g.flags)
	}
}

// startListening starts a tunnel that is new, and logs the sockets that have changed.
func (g *gateway) startListening() {
	if err := g.tunnels.start(); err != nil {
		g.log.Error("the tunnel did not start", "error", err)
	}
	g.announceListeners()
}

// watchFile must come before the first read, so that no change is missed.
func (g *gateway) watchFile() {
	watcher := filewatch.New([]string{g.flags.Config}, g.log)
	g.background.Go(func() {
		watcher.Run(g.running, func() {
			select {
			case g.fileChanged <- struct{}{}:
			default:
			}
		})
	})
}

// assemble makes the parts that last as long as the process.
func (g *gateway) assemble() (err error) {
	g.certs = certs.NewStore(g.log)
	g.relay = relay.New(g.certs)
	// A site pumps each peer into a link on goroutines, so event loops would have nothing to do.
	portable := g.flags.Engine == portableEngine || g.options.Site != nil
	g.proxy, err = proxy.New(proxy.Options{
		Successor: g.flags.Successor,
		Logger:    g.log,
		Portable:  portable,
		Workers:   g.options.Workers,
		Listen:    func(address string) (net.Listener, error) { return g.sockets.Listener(handover.RoleProxy, address) },
	})
	if err != nil {
		return err
	}
	if g.flags.KeepAccepting {
		g.proxy.KeepAccepting()
	}
	return nil
}

func (g *gateway) startAlone() error {
	if err := writePIDFile(g.flags.PIDFile, os.Getpid()); err != nil {
		return err
	}
	g.serveAdmin()
	g.announceListeners()
	if err := g.awaitCluster(time.After(firstSyncWait)); err != nil {
		return err
	}
	return g.takeState()
}

func (g *gateway) updatePIDFile(pid int) error {
	err := writePIDFile(g.flags.PIDFile, pid)
	if err != nil {
		g.log.Error("the pid file does not name the new process", "error", err)
	}
	return err
}

func (g *gateway) announceReady() {
	g.ready.Store(true)
	g.log.Info("ready", "version", g.options.Version, "pid", os.Getpid(), "routes", g.routeCount)
	g.notifyReady()
}
