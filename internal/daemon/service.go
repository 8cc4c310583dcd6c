package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/systemd"
)

const (
	serviceConfig = "/etc/meshgate/meshgate.yaml"
	// packagedUnit stands for deploy/systemd/meshgate.service where systemd cannot be asked.
	packagedUnit = `ExecStart={ argv[]=/usr/bin/meshgate serve --config ` + serviceConfig + ` ; }
EnvironmentFiles=/etc/default/meshgate (ignore_errors=yes)
User=meshgate
ProtectHome=yes
PrivateTmp=yes
`
)

// InstalledService returns this machine's meshgate.service, or nil.
func InstalledService(ctx context.Context) (*systemd.Service, error) {
	if runtime.GOOS != "linux" {
		return nil, nil
	}
	// The chart's pods have the same config file, but no unit.
	fallback := ""
	for _, folder := range []string{"/usr/lib/systemd/system", "/etc/systemd/system"} {
		if _, err := os.Stat(folder + "/meshgate.service"); err == nil {
			fallback = packagedUnit
		}
	}
	return systemd.Show(ctx, "meshgate.service", fallback)
}

// CheckAccess fails if the service could not read the keys and certificates of
// settings. Only root can tell. With own, the settings are the service's own, and
// its config file counts too; otherwise they are a draft, which may lie anywhere.
func CheckAccess(service *systemd.Service, flags *config.Flags, settings *config.Settings, own bool) error {
	files := certificateFiles(settings)
	if own {
		files = append(files, flags.Config, flags.Kubeconfig)
	}
	var errs []error
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		if file == "" {
			continue
		}
		if service.Hides(file) {
			hidden := fmt.Errorf("the service cannot see %s, as its unit hides home and temporary folders; move it to /etc/meshgate", file)
			if own {
				errs = append(errs, hidden)
			} else {
				settings.Warnings = append(settings.Warnings, hidden.Error())
			}
		}
		if service.User == "" || os.Geteuid() != 0 {
			continue
		}
		if err := service.Open(file); err != nil {
			errs = append(errs, fmt.Errorf("the service's user %s cannot read %s: %w\n"+
				"Give it that user's group and mode 640, in folders that the user may enter, or check with --no-service", service.User, file, err))
		}
	}
	if len(errs) > 0 {
		return ConfigError{errors.Join(errs...)}
	}
	return nil
}
