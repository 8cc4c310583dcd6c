// Package doctor finds out why a Receptor node cannot reach its mesh.
//
// It dials as the node would and notes what happens; the checks then read
// those notes in order. It never sends a Receptor message, so it neither joins
// the mesh nor displaces a live node.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// DefaultTimeout outlasts a gateway's default backend_reply, after which a
// silent backend and a dead one look different.
const DefaultTimeout = 15 * time.Second

// Options holds the settings that all targets share.
type Options struct {
	// Timeout bounds each wait on the network. Zero is [DefaultTimeout].
	Timeout time.Duration
	// AllowTermination accepts an ingress that ends TLS itself.
	AllowTermination bool

	// Tests set these, to stay off the machine's DNS and environment.
	resolver *net.Resolver
	proxyFor func(*url.URL) (*url.URL, error)
}

// check judges one part of the path. It runs only if none before it failed.
type check struct {
	name, title string
	stage       stage
	judge       func(*probe) verdict
}

var checks = []check{
	{"dns", "DNS", stageDNS, (*probe).judgeDNS},
	{"tcp", "TCP", stageTCP, (*probe).judgeTCP},
	{"sni_route", "SNI route", stageHello, (*probe).judgeRoute},
	{"tls_passthrough", "TLS passthrough", stageHandshake, (*probe).judgePassthrough},
	{"hop_certificate", "Hop certificate", stageNone, (*probe).judgeHopCertificate},
	{"client_certificate", "Client certificate", stageNone, (*probe).judgeClientCertificate},
	{"websocket", "WebSocket", stageUpgrade, (*probe).judgeUpgrade},
	{"receptor", "Receptor", stageGreeting, (*probe).judgeGreeting},
}

// Run diagnoses the targets, all at once. It fails only if ctx ends first.
func Run(ctx context.Context, targets []Target, options Options) (Report, error) {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	if options.proxyFor == nil {
		options.proxyFor = httpproxy.FromEnvironment().ProxyFunc()
	}
	steps := make([][]Step, len(targets))
	var probes sync.WaitGroup
	for i, target := range targets {
		probes.Go(func() { steps[i] = observe(ctx, target, options).diagnose() })
	}
	probes.Wait()
	report := Report{Steps: slices.Concat(steps...)}
	report.OK = report.count(Fail) == 0
	return report, ctx.Err()
}

func (p *probe) diagnose() []Step {
	var steps []Step
	failed := false
	for _, c := range checks {
		v, took := skip("Not checked, as an earlier step failed."), time.Duration(0)
		if !failed {
			start := time.Now()
			v = c.judge(p)
			took = time.Since(start) + p.took[c.stage]
			failed = v.result == Fail
		}
		steps = append(steps, Step{
			Peer:    printable(p.target.String()),
			Name:    c.name,
			Result:  v.result,
			Detail:  printable(v.detail),
			Fix:     printable(v.fix),
			Seconds: took.Round(time.Microsecond).Seconds(),
			title:   c.title,
		})
	}
	return steps
}

// verdict is the outcome of a check: a sentence of detail, and one of fix.
type verdict struct {
	result      Result
	detail, fix string
}

func pass(format string, args ...any) verdict {
	return verdict{result: Pass, detail: fmt.Sprintf(format, args...)}
}

func skip(format string, args ...any) verdict {
	return verdict{result: Skipped, detail: fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) verdict {
	return verdict{result: Fail, detail: fmt.Sprintf(format, args...)}
}

func (v verdict) withFix(format string, args ...any) verdict {
	v.fix = fmt.Sprintf(format, args...)
	return v
}
