package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/tunnel/site"
)

// meshgate connect is this same daemon, with a site as the handler of its one
// route. This file has what it puts in place of a gateway's settings.

var errNothingToReload = errors.New("meshgate connect has nothing to reload: " +
	"its certificates reload by themselves, and its flags need a restart")

// CheckSite finds the mistakes that would keep [Run] from starting a site, but binds and dials nothing.
func CheckSite(options Options) error {
	err := checkSiteAddresses(options)
	if err == nil {
		err = site.Validate(*options.Site, options.Log.Logger)
	}
	if err != nil {
		return ConfigError{err}
	}
	return nil
}

func checkSiteAddresses(options Options) error {
	for flag, address := range map[string]string{"--listen": options.Site.Listen, "--metrics-listen": options.Flags.MetricsListen} {
		_, err := net.ResolveTCPAddr("tcp", address)
		if err != nil || address == "" && flag == "--listen" {
			return fmt.Errorf("%s %.300q: write it as HOST:PORT, with an address of this machine", flag, address)
		}
	}
	return nil
}

// assembleSite makes the site, and returns the settings that serve it.
func (p *process) assembleSite() (settings *config.Settings, err error) {
	if err := checkSiteAddresses(p.options); err != nil {
		return nil, err
	}
	p.site, err = site.New(*p.options.Site, p.proxy, p.certs, p.log)
	if err != nil {
		return nil, err
	}
	return &config.Settings{Proxy: p.site.Config()}, nil
}

// loadSiteLinks refuses an upgrade that would cut them. After a restart, there is no old process to keep them.
func (p *process) loadSiteLinks(data []byte, links []*os.File) (done func(committed bool), err error) {
	if p.inherited.Predecessor != nil && len(links) > 0 && !p.site.CanResume() {
		return nil, errors.New("it has --transport tcp and no certificates, so the tunnel's links would be cut; " +
			"keep --ca, --cert and --key, or restart between jobs")
	}
	return p.site.Load(data, links)
}
