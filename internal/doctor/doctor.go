// Package doctor finds out why a Receptor node cannot reach its mesh.
//
// It dials as the node would and notes what happens; the checks then read
// those notes in order. It never sends a Receptor message, so it neither joins
// the mesh nor displaces a live node.
package doctor

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/tunnel/site"
)

// DefaultTimeout outlasts a gateway's default backend_reply, after which a
// silent backend and a dead one look different.
const DefaultTimeout = 15 * time.Second

// Options holds the settings that all targets share.
type Options struct {
	// Timeout bounds each wait on the network.
	Timeout time.Duration
	// Address, if set, is dialled in place of each URL's host and port.
	Address string
	// AllowTermination accepts an ingress that ends TLS itself.
	AllowTermination bool
	// MinValidity fails a certificate that expires sooner.
	MinValidity time.Duration
	// Node, if read from a file, is checked for what would keep it from starting or from taking a job.
	Node *receptor.Config
	// Release is the Receptor that Node is checked for.
	Release receptor.Release
	// Carriers are reported before the peers, whose path may lead through them.
	Carriers []site.Check

	// Tests set these, to stay off the machine's DNS and environment.
	resolver *net.Resolver
	proxyFor func(*url.URL) (*url.URL, error)
}

// check judges one part of the path. It runs only if none before it failed.
type check struct {
	name, title string
	stage       stage
	needsTLS    bool
	judge       func(*probe) Step
}

var checks = []check{
	{"dns", "DNS", stageDNS, false, (*probe).judgeDNS},
	{"tcp", "TCP", stageTCP, false, (*probe).judgeTCP},
	{"sni_route", "SNI route", stageHello, true, (*probe).judgeRoute},
	{"tls_passthrough", "TLS passthrough", stageHandshake, true, (*probe).judgePassthrough},
	{"hop_certificate", "Hop certificate", stageNone, true, (*probe).judgeHopCertificate},
	{"client_certificate", "Client certificate", stageNone, true, (*probe).judgeClientCertificate},
	{"websocket", "WebSocket", stageWebSocket, false, (*probe).judgeWebSocket},
	{"receptor", "Receptor", stageGreeting, false, (*probe).judgeGreeting},
}

// Run diagnoses the targets, all at once. It fails only if ctx ends first.
func Run(ctx context.Context, targets []receptor.Peer, options Options) (Report, error) {
	if options.proxyFor == nil {
		options.proxyFor = httpproxy.FromEnvironment().ProxyFunc()
	}
	steps := make([][]Step, len(targets))
	var probes sync.WaitGroup
	for i, target := range targets {
		probes.Go(func() { steps[i] = observe(ctx, target, options).diagnose() })
	}
	file := options.checkNode(targets)
	probes.Wait()
	report := Report{OK: true, Steps: slices.Concat(file, carrierSteps(options.Carriers), slices.Concat(steps...))}
	for _, step := range report.Steps {
		report.OK = report.OK && step.Result != Fail
		if step.Warning != "" {
			report.Warnings++
		}
	}
	return report, ctx.Err()
}

func (p *probe) diagnose() (steps []Step) {
	peer := p.target.URL.String()
	if p.options.Address != "" {
		peer += " at " + p.options.Address
	}
	failed := false
	for _, c := range checks {
		v, took := skip("The peer's address asks for no TLS."), time.Duration(0)
		if failed {
			v = skip("Not checked, as an earlier step failed.")
		} else if p.target.UsesTLS() || !c.needsTLS {
			start := time.Now()
			v = c.judge(p)
			took = time.Since(start) + p.took[c.stage]
			failed = v.Result == Fail
		}
		steps = append(steps, v.of(peer, c, took))
	}
	return steps
}

// nodeCheck has a step for each finding, and none for a file that is in order.
var nodeCheck = check{name: "receptor_config", title: "Receptor's config"}

func (o Options) checkNode(dialled []receptor.Peer) (steps []Step) {
	if o.Node == nil {
		return nil
	}
	for _, finding := range o.Node.Check(o.Release, dialled) {
		v := Step{Result: Fail, Detail: finding.Detail, Fix: finding.Fix}
		if !finding.Fatal {
			v.Result, v.Warning = Pass, finding.Detail
		}
		steps = append(steps, v.of(o.Node.File, nodeCheck, 0))
	}
	return steps
}

// of completes what a check has found, and makes its text safe to show.
func (v Step) of(peer string, c check, took time.Duration) Step {
	v.Peer, v.Name, v.title = peer, c.name, c.title
	v.Seconds = took.Round(time.Microsecond).Seconds()
	for _, text := range []*string{&v.Peer, &v.Detail, &v.Fix, &v.Warning} {
		*text = logging.Printable(*text)
	}
	return v
}

func (v Step) withWarning(format string, args ...any) Step {
	v.Warning = strings.TrimSpace(v.Warning + " " + fmt.Sprintf(format, args...))
	return v
}

func pass(format string, args ...any) Step {
	return Step{Result: Pass, Detail: fmt.Sprintf(format, args...)}
}

func skip(format string, args ...any) Step {
	return Step{Result: Skipped, Detail: fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) Step {
	return Step{Result: Fail, Detail: fmt.Sprintf(format, args...)}
}

func (v Step) withFix(format string, args ...any) Step {
	v.Fix = strings.TrimSpace(v.Fix + " " + fmt.Sprintf(format, args...))
	return v
}
