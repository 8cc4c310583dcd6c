package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/admin/web"
	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/container"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/tunnel/site"
	"github.com/meshgate/meshgate/metrics"
)

func init() {
	register(command{
		name:    "connect",
		summary: "Run the site end of the tunnel",
		about: "Carry a site's Receptor peers to the gateway over QUIC or TLS, so that their links\n" +
			"outlive anything between the two. Peers dial --listen with TLS, or with HTTP CONNECT.",
		examples: "meshgate connect --gateway gateway.example.com:443 --ca mesh-ca.crt --cert node.crt --key node.key",
		bind:     bindConnect,
	})
}

type connectFlags struct {
	site                  site.Options
	listen, metricsListen string
	logFormat, logLevel   string
}

func bindConnect(flags *pflag.FlagSet) action {
	var f connectFlags
	flags.StringVar(&f.site.Gateway, "gateway", "", "dial the gateway at `HOST:PORT`, over UDP and TCP, or each of a list with commas; required")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:27199", "accept local peers on `ADDR`")
	flags.StringVar(&f.site.CA, "ca", "", "trust the mesh CA in `FILE`")
	flags.StringVar(&f.site.Cert, "cert", "", "show the node's certificate in `FILE`")
	flags.StringVar(&f.site.Key, "key", "", "read the certificate's key from `FILE`")
	flags.StringVar(&f.site.ServerName, "server-name", "", "expect `NAME` in the gateway's certificate (default the gateway's host)")
	flags.StringVar(&f.site.Transport, "transport", "auto", "use `TRANSPORT`: quic, tls, tcp for plain passthrough, or auto to try them in that order")
	flags.StringVar(&f.site.Proxy, "proxy", "", "reach the gateway's TCP port through the proxy at `URL`, or none (default HTTPS_PROXY)")
	flags.DurationVar(&f.site.Unresponsive, "unresponsive", 0, "close a tunnel that has been silent for `DURATION` (default the gateway's timeouts.unresponsive)")
	flags.StringVar(&f.metricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz on `ADDR`")
	flags.StringVar(&f.logFormat, "log-format", "text", "write logs as `FORMAT`: text or json")
	flags.StringVar(&f.logLevel, "log-level", "info", "log from `LEVEL` up: debug, info, warn or error")
	return func(ctx context.Context, _ []string) error { return runConnect(ctx, f) }
}

func runConnect(ctx context.Context, f connectFlags) error {
	log, err := logging.Stderr(f.logFormat, f.logLevel)
	if err != nil {
		return badUsage(err)
	}
	defer log.Close()
	container.LimitHeap()
	// Certificates reload by themselves, so a renewal hook's SIGHUP must not cut the links.
	signal.Ignore(syscall.SIGHUP)
	store := certs.NewStore(log.Logger)
	defer store.Close()
	end, err := site.New(f.site, store, log.Logger)
	if err != nil {
		return badUsage(err)
	}
	listener, err := listenForSite("--listen", f.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if f.metricsListen != "" {
		stop, err := serveSiteMetrics(ctx, f.metricsListen, end, store, log.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}
	log.Info("listening", "address", listener.Addr().String(), "protocol", "tls")
	log.Info("ready", "version", buildVersion(), "gateway", f.site.Gateway, "transport", f.site.Transport)
	// Ready means that peers can dial, not that the gateway is up: they are held meanwhile.
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Warn("cannot tell systemd that the site is ready", "error", err.Error())
	}
	end.Serve(ctx, listener)
	log.Info("stopped")
	return nil
}

func listenForSite(flag, address string) (*net.TCPListener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil || address == "" {
		return nil, badUsage(fmt.Errorf("%s %.300q: write it as HOST:PORT, with an address of this machine", flag, address))
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

func serveSiteMetrics(ctx context.Context, address string, end *site.Site, store *certs.Store, log *slog.Logger) (stop func(), err error) {
	exporter := metrics.NewExporter(metrics.Options{
		Version:             buildVersion(),
		Ready:               func() bool { return ctx.Err() == nil },
		CertificateExpiries: store.Expiries,
	})
	if err := exporter.Register(end.Collector()); err != nil {
		return nil, err
	}
	listener, err := listenForSite("--metrics-listen", address)
	if err != nil {
		return nil, err
	}
	server := web.Serve(listener, web.Options{Metrics: exporter, Logger: log})
	log.Info("listening", "address", listener.Addr().String(), "protocol", "metrics")
	return func() {
		finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(finishing) // A scrape that is cut short is no failure of the site's.
	}, nil
}
