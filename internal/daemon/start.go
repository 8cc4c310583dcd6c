package daemon

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/filewatch"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/relay"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// firstSyncWait is how long peers wait in the listen queue for the cluster's
// routes. After that the other routes must not depend on the API server.
const firstSyncWait = 5 * time.Second

const portableEngine = "portable"

var errStopping = errors.New("the gateway is shutting down")

// start brings the gateway up: by itself, in an upgrade, or after a restart.
func (p *process) start() (err error) {
	p.inherited, err = handover.Inherit(p.log)
	p.sockets, p.executable = p.inherited.Sockets, p.inherited.Executable
	if err != nil {
		return err
	}
	if p.flags.Config != "" {
		watcher := filewatch.New([]string{p.flags.Config}, p.log) // before the first read, so that no change is missed
		changed := func() { resource.Signal(p.fileChanged) }
		p.background.Go(func() { watcher.Run(p.running, changed) })
	}
	if err := p.assemble(); err != nil {
		return err
	}
	settings, err := p.firstSettings()
	if err != nil {
		return ConfigError{err}
	}
	if err := p.exportMetrics(); err != nil {
		return err
	}
	if err := p.watchCluster(); err != nil {
		return err
	}
	if err := p.bindAfterRestart(func() error { return p.apply(settings) }); err != nil {
		return err
	}
	if err := p.bindAfterRestart(p.bindAdmin); err != nil {
		return err
	}
	p.sockets.CloseInherited()

	if p.inherited.Predecessor == nil {
		err = p.startAlone()
	} else {
		err = p.takeOver(p.inherited.Predecessor)
	}
	if err != nil {
		return err
	}
	p.startListening()
	p.feedWatchdog()
	if p.routesLoaded() {
		p.announceReady()
	}
	return nil
}

// bindAfterRestart frees the ports from before a restart if they are in the way,
// as when :443 has become 10.0.0.5:443.
func (p *process) bindAfterRestart(bind func() error) error {
	err := bind()
	if p.inherited.Restarted() && errors.Is(err, syscall.EADDRINUSE) {
		p.sockets.CloseInherited()
		err = bind()
	}
	return err
}

// failToStart tells the old process, if there is one, and returns the error to exit with.
func (p *process) failToStart(err error) error {
	if p.inherited.Predecessor != nil {
		p.inherited.Predecessor.Refuse(err)
	} else if !errors.Is(err, handover.ErrOffer) {
		return err
	}
	p.log.Error("cannot take over from the old process", "error", err)
	return ErrLogged
}

func (p *process) firstSettings() (*config.Settings, error) {
	switch {
	case p.options.Site != nil:
		return p.assembleSite()
	case p.inherited.Predecessor != nil:
		return config.Reload(p.flags)
	default:
		return config.Load(p.flags)
	}
}

// startListening starts a tunnel that is new, and logs the sockets that have changed.
func (p *process) startListening() {
	if err := p.tunnels.start(); err != nil {
		p.log.Error("the tunnel did not start", "error", err)
	}
	p.announceListeners()
}

// assemble makes the parts that last as long as the process.
func (p *process) assemble() (err error) {
	p.certs = certs.NewStore(p.log)
	p.relay = relay.New(p.certs)
	// A site pumps each peer into a link on goroutines, so event loops would have nothing to do.
	portable := p.flags.Engine == portableEngine || p.options.Site != nil
	p.proxy, err = proxy.New(proxy.Options{
		Successor:     p.flags.Successor,
		KeepAccepting: p.flags.KeepAccepting,
		Logger:        p.log,
		Portable:      portable,
		Workers:       p.options.Workers,
		Listen:        func(address string) (net.Listener, error) { return p.sockets.Listener(handover.RoleProxy, address) },
	})
	return err
}

func (p *process) startAlone() error {
	if err := writePIDFile(p.flags.PIDFile, os.Getpid()); err != nil {
		return err
	}
	p.serveAdmin()
	p.announceListeners()
	if err := p.awaitCluster(time.After(firstSyncWait)); err != nil {
		return err
	}
	return p.takeState()
}

func (p *process) announceReady() {
	p.ready.Store(true)
	p.log.Info("ready", "version", p.options.Version, "pid", os.Getpid(), "routes", p.routeCount)
	p.notifyReady()
}
