package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
)

const (
	defaultListen       = ":443"
	defaultIngressClass = "meshgate"
)

// Flags holds the flags of serve and check.
type Flags struct {
	// Listen is empty unless it was given, so that the file's listeners apply.
	Listen []string
	// Routes holds one HOST=BACKEND[,BACKEND] each.
	Routes        []string
	Config        string
	BaseDir       string
	MetricsListen string
	StatusPage    bool
	// ControlSocket is empty for the default path.
	ControlSocket string
	PIDFile       string
	// Successor is that of [proxy.Options]. KeepAccepting has the proxy accept through its drain.
	Successor, KeepAccepting bool
	// LogFormat is "text" or "json".
	LogFormat string
	// LogLevel is "debug", "info", "warn" or "error".
	LogLevel string
	// Engine is "auto" or "portable".
	Engine         string
	Kubernetes     bool
	Kubeconfig     string
	Namespaces     []string
	AllNamespaces  bool
	IngressClasses []string
	SkipAPIGroups  []string
	PublishService string
}

// BindFlags defines the flags of serve and check on set.
func BindFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{Engine: "auto", IngressClasses: []string{defaultIngressClass}}
	set.Var(&listFlag{items: &f.Listen, split: splitList}, "listen", "accept TLS peers on `ADDR`; repeatable")
	set.Lookup("listen").DefValue = defaultListen
	set.Var(&listFlag{items: &f.Routes, split: splitRoutes}, "route", "add the route `HOST=BACKEND[,BACKEND]`; repeatable")
	set.Var(textFlag{&f.Config, parseFileName}, "config", "read `FILE`, in YAML or JSON, and watch it for changes")
	set.Var(textFlag{&f.BaseDir, parseFileName}, "base-dir", "take the config file's relative paths from `DIR` (default the file's folder)")
	set.Var(textFlag{&f.MetricsListen, parseAddressOrOff}, "metrics-listen", "serve /metrics, /healthz and /readyz on `ADDR`")
	set.BoolVar(&f.StatusPage, "status-page", false, "also serve the status page on the metrics address")
	set.StringVar(&f.ControlSocket, "control-socket", "", "make the control socket at `PATH` (default in a per-user run directory)")
	set.StringVar(&f.PIDFile, "pid-file", "", "keep the serving process's ID in `FILE`")
	set.BoolVar(&f.Successor, "successor", false,
		"another gateway takes new peers when this one stops, so stop accepting without waiting for transfers")
	set.BoolVar(&f.KeepAccepting, "keep-accepting", false,
		"the next gateway starts only after this one has gone, so accept and stay ready through the drain")
	f.BindLog(set)
	set.Var(textFlag{&f.Engine, keyword("auto", "portable")}, "engine",
		"move bytes with `ENGINE`: auto (epoll and splice on Linux) or portable")
	set.BoolVar(&f.Kubernetes, "kubernetes", false, "take routes from the cluster")
	set.StringVar(&f.Kubeconfig, "kubeconfig", "", "reach the cluster through `FILE` (default kubectl's, else in-cluster)")
	set.Var(&listFlag{items: &f.Namespaces, split: splitList}, "namespace", "watch namespace `NS`; repeatable (default the gateway's own)")
	set.BoolVar(&f.AllNamespaces, "all-namespaces", false, "watch every namespace")
	set.Var(&listFlag{items: &f.IngressClasses, split: splitList}, "ingress-class", "serve Ingresses of class `NAME`; repeatable")
	set.Var(&listFlag{items: &f.SkipAPIGroups, split: splitList}, "skip-api-group",
		"serve even if the kinds of `GROUP` may not be listed, and so without their allow lists; repeatable")
	set.StringVar(&f.PublishService, "publish-service", "", "copy the address of Service `NS/NAME` into the status of served Ingresses")
	return f
}

// BindLog defines the flags of the log, which connect has too.
func (f *Flags) BindLog(set *pflag.FlagSet) {
	f.LogFormat, f.LogLevel = "text", "info"
	set.Var(textFlag{&f.LogFormat, parseLogFormat}, "log-format", "write logs as `FORMAT`: text or json")
	set.Var(textFlag{&f.LogLevel, parseLogLevel}, "log-level", "log from `LEVEL` up: debug, info, warn or error")
}

func flagNames() (names []string) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	BindFlags(set)
	set.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

// check finds the flags that contradict each other or have no effect.
func (f *Flags) check() (warnings []string, err error) {
	if f.StatusPage && f.MetricsListen == "" {
		return nil, errors.New("--status-page needs --metrics-listen, the address that serves it")
	}
	if f.Successor && f.KeepAccepting {
		return nil, errors.New("give either --successor or --keep-accepting, not both")
	}
	if f.AllNamespaces && len(f.Namespaces) > 0 {
		return nil, errors.New("give either --namespace or --all-namespaces, not both")
	}
	if f.PublishService != "" {
		if parts := strings.Split(f.PublishService, "/"); len(parts) != 2 || slices.Contains(parts, "") {
			return nil, fmt.Errorf("--publish-service %s: write it as NAMESPACE/NAME", quote(f.PublishService))
		}
	}
	if !f.Kubernetes && (f.Kubeconfig != "" || f.AllNamespaces || len(f.Namespaces) > 0 || f.PublishService != "") {
		warnings = append(warnings, "--kubeconfig, --namespace, --all-namespaces and --publish-service have no effect without --kubernetes")
	}
	return warnings, nil
}

// listFlag is a repeatable flag. One value may also hold several items, which
// is the only way to give several in an environment variable.
type listFlag struct {
	items *[]string
	split func(string) []string
	given bool
}

func (l *listFlag) Type() string   { return "list" }
func (l *listFlag) String() string { return strings.Join(*l.items, " ") }

func (l *listFlag) Set(value string) error {
	items := l.split(value)
	if len(items) == 0 {
		return errors.New("it is empty")
	}
	if !l.given {
		*l.items, l.given = nil, true
	}
	*l.items = append(*l.items, items...)
	return nil
}

// splitList splits at commas, semicolons and white space.
func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

// splitRoutes splits "a=b,c d=e" into routes. The same separators part routes
// and backends, so it is the equals sign that starts a new route.
func splitRoutes(text string) []string {
	sides := strings.Split(text, "=")
	for i := range sides {
		sides[i] = strings.TrimSpace(sides[i])
	}
	var routes []string
	for _, item := range splitList(strings.Join(sides, "=")) {
		if len(routes) == 0 || strings.Contains(item, "=") {
			routes = append(routes, item)
		} else {
			routes[len(routes)-1] += "," + item
		}
	}
	return routes
}

// textFlag is a flag whose value is checked, and stored in its canonical form.
type textFlag struct {
	value *string
	parse func(string) (string, error)
}

func (f textFlag) Type() string   { return "text" }
func (f textFlag) String() string { return *f.value }

func (f textFlag) Set(text string) (err error) {
	*f.value, err = f.parse(text)
	return err
}

// An empty format or level is the default, so that a script may pass a variable that is not set.
func parseLogFormat(text string) (string, error) {
	return keyword("text", "json")(cmp.Or(text, "text"))
}

func parseLogLevel(text string) (string, error) {
	if strings.EqualFold(text, "warning") {
		return "warn", nil
	}
	return keyword("debug", "info", "warn", "error")(cmp.Or(text, "info"))
}

func parseAddressOrOff(text string) (string, error) {
	if text == "" || strings.EqualFold(text, "off") {
		return "", nil
	}
	return parseListenAddress(text)
}

// parseFileName refuses an empty path. From a script's unset variable, one would
// put the sidecar's open route in the place of the file's rules.
func parseFileName(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}
