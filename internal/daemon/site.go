package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/tunnel/site"
	"github.com/meshgate/meshgate/metrics"
	"github.com/meshgate/meshgate/proxy"
)

// SiteOptions describes the site end to run.
type SiteOptions struct {
	Site                                          site.Options
	Listen, MetricsListen, ControlSocket, PIDFile string
	Log                                           *logging.Log
	Version                                       string
}

// siteProcess is the life cycle of meshgate connect.
type siteProcess struct {
	*process
	*site.Site
	options  SiteOptions
	started  time.Time
	certs    *certs.Store
	listener *net.TCPListener
	// stopSite closes the connections, and stopped is closed once they are gone.
	stopSite context.CancelFunc
	stopped  chan struct{}
}

// RunSite serves until a signal ends the process, or an upgrade has replaced it.
func RunSite(options SiteOptions) error {
	flags := &config.Flags{MetricsListen: options.MetricsListen, ControlSocket: options.ControlSocket, PIDFile: options.PIDFile}
	s := &siteProcess{process: newProcess(flags, options.Log.Logger), options: options, started: time.Now(), certs: certs.NewStore(options.Log.Logger)}
	defer s.close()
	if err := s.start(); err != nil {
		return s.failToStart(err)
	}
	for !s.ending() {
		select {
		case <-s.signals.stop.Done():
		case <-s.signals.reload: // Certificates reload by themselves, so a renewal hook's SIGHUP does nothing.
		case <-s.signals.upgrade:
			_, _ = s.upgrade() // It logs its own outcome.
		case request := <-s.requests:
			request()
		}
	}
	s.stopServing()
	switch {
	case s.successor != nil:
		s.retirement(s.drain)()
	case s.signals.outcome() != nil:
		s.restart()
	default:
		s.notify(daemon.SdNotifyStopping)
	}
	s.stopSite()
	<-s.stopped
	s.log.Info("stopped")
	return s.signals.outcome()
}

// CheckSite finds the mistakes that would keep [RunSite] from starting, but binds and dials nothing.
func CheckSite(options SiteOptions) error {
	store := certs.NewStore(options.Log.Logger)
	defer store.Close()
	if _, err := site.New(options.Site, store, options.Log.Logger); err != nil {
		return ConfigError{err}
	}
	return options.checkAddresses()
}

func (s *siteProcess) start() (err error) {
	if err := s.inherit(); err != nil {
		return err
	}
	if s.Site, err = site.New(s.options.Site, s.certs, s.log); err != nil {
		return ConfigError{err}
	}
	if err := s.bindAfterRestart(s.bind); err != nil {
		return err
	}
	if err := s.bindAfterRestart(func() error { return s.bindAdmin(admin.ListenSiteControl) }); err != nil {
		return err
	}
	s.sockets.CloseInherited()
	s.admin.exporter = metrics.NewExporter(metrics.Options{
		Version: s.options.Version, Ready: func() bool { return s.signals.stop.Err() == nil }, CertificateExpiries: s.certs.Expiries,
	})
	if err := s.admin.exporter.Register(s.Collector()); err != nil {
		return err
	}
	predecessor := s.inherited.Predecessor
	if predecessor == nil {
		if err := writePIDFile(s.flags.PIDFile, os.Getpid()); err != nil {
			return err
		}
	}
	if err := s.inherited.TakeOver(s.options.Version, s.state(), func() {}); err != nil {
		return err
	}
	s.serve()
	if predecessor != nil {
		s.succeed(predecessor)
	}
	s.log.Info("ready", "version", s.options.Version, "pid", os.Getpid(), "gateway", s.options.Site.Gateway, "transport", s.options.Site.Transport)
	// Ready means that peers can dial, not that the gateway is up: they are held meanwhile.
	s.notify(daemon.SdNotifyReady)
	return nil
}

func (o *SiteOptions) checkAddresses() error {
	for flag, address := range map[string]string{"--listen": o.Listen, "--metrics-listen": o.MetricsListen} {
		if _, err := net.ResolveTCPAddr("tcp", address); err != nil || address == "" && flag == "--listen" {
			return ConfigError{fmt.Errorf("%s %.300q: write it as HOST:PORT, with an address of this machine", flag, address)}
		}
	}
	return nil
}

func (s *siteProcess) bind() error {
	if err := s.options.checkAddresses(); err != nil {
		return err
	}
	listener, err := s.sockets.Listener(handover.RoleProxy, s.options.Listen)
	if listener == nil && err == nil {
		listener, err = net.Listen("tcp", s.options.Listen)
	}
	if err != nil {
		return withBindAdvice(fmt.Errorf("--listen: %w", err), "--listen 127.0.0.1:27200", s.executable)
	}
	s.listener = listener.(*net.TCPListener)
	s.sockets.Add(handover.RoleProxy, s.options.Listen, s.listener)
	return nil
}

func (s *siteProcess) serve() {
	var ctx context.Context
	ctx, s.stopSite = context.WithCancel(context.Background())
	s.stopped = make(chan struct{})
	go func() {
		defer close(s.stopped)
		s.Serve(ctx, s.listener)
	}()
	s.log.Info("listening", "address", s.listener.Addr().String(), "protocol", "tls")
	if s.admin.webListener != nil {
		s.admin.web = admin.ServeWeb(s.admin.webListener, admin.WebOptions{Metrics: s.admin.exporter, Logger: s.log})
		s.log.Info("listening", "address", s.admin.webListener.Addr().String(), "protocol", "metrics")
	}
	if s.admin.controlListener != nil {
		successor := admin.Client{Socket: s.admin.controlListener.Addr().String()}
		s.admin.control = admin.ServeControl(s.admin.controlListener, admin.ControlOptions{
			Gateway: s, Version: s.options.Version,
			Reload: func() (string, error) {
				return "", errors.New("meshgate connect has nothing to reload: its certificates reload by themselves, and its flags need a restart")
			},
			Upgrade: func() (string, error) { return s.submit(s.upgrade, successor.Upgrade) },
		})
	}
}

// Process implements [admin.Source].
func (s *siteProcess) Process() admin.Process {
	process := admin.Process{Draining: s.signals.stop.Err() != nil, Config: admin.Config{LoadedAt: s.started}}
	if old := s.inherited.Predecessor; old != nil {
		select {
		case <-old.Drained():
		default:
			process.OldProcessDraining = true
		}
	}
	return process
}

// Nodes implements [admin.Source]. Only a gateway follows nodes.
func (*siteProcess) Nodes([]proxy.ConnInfo) nodes.List { return nodes.List{} }

func (s *siteProcess) state() handover.State {
	return handover.State{Parts: []handover.Part{{Name: "site", Save: s.Save, Load: s.Load}}}
}

func (s *siteProcess) upgrade() (string, error) {
	before := s.Stats().Admitted
	successor, err := s.handOver(s.startSuccessor)
	if err != nil {
		return "", err
	}
	s.listener.Close()
	pidFileErr := s.giveWayTo(successor)
	successor.Release()

	stayed, note := s.Stats().Admitted, ""
	if successor.Moved = max(before-stayed, 0); stayed > 0 {
		note = fmt.Sprintf("\n%s cannot resume, and so cannot move: the old process closes them once none is transferring, and their peers will redial", admin.Count(stayed, "connection"))
	}
	return s.reportUpgrade(note, pidFileErr, slog.Int("stayed", stayed))
}

func (s *siteProcess) startSuccessor() (*handover.Successor, error) {
	if err := s.replaceable(); err != nil {
		return nil, err
	}
	return handover.Upgrade(s.signals.stop, s.plan(s.sockets.All(), s.state()))
}

// drain waits until none of the connections that cannot move is transferring.
func (s *siteProcess) drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, proxy.DefaultTimeouts().TransferDrain)
	defer cancel()
	for ctx.Err() == nil && s.WouldCutTransfer() {
		time.Sleep(pollInterval)
	}
}

// restart leaves the listeners and the links with systemd, for the next process.
func (s *siteProcess) restart() {
	s.log.Info("restarting", "connections", s.Stats().Admitted)
	s.drain(s.signals.abort)
	s.awaitPredecessor(s.signals.abort)
	if _, err := handover.Store(s.sockets.All(), s.state()); err != nil {
		s.log.Warn("the links cannot be kept through this restart, so they are closed", "error", err)
	}
}

func (s *siteProcess) close() {
	s.stopRunning()
	s.inherited.Close()
	if s.listener != nil {
		s.listener.Close()
	}
	s.admin.close(s.signals.abort, lastRepliesTimeout)
	s.certs.Close()
	s.exit()
	s.signals.close()
}
