package kube

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/meshgate/meshgate/internal/config"
)

const maxAllowListEntries = 4096

// Annotations are told by their name, under the prefix of any ingress
// controller, since a restriction binds whichever controller it was meant for.
var (
	controllerPrefix = regexp.MustCompile(`ingress|nginx|haproxy|traefik|router|konghq`)
	allowListName    = regexp.MustCompile(`^((allow|white)list-source-range|ip_(allow|white)list|allow-list|whitelist|inbound-cidrs)$`)
	otherGuardName   = regexp.MustCompile(`(^|-)(auth|jwt|oauth)(-|$)|(deny|black|block)-?list|` +
		`snippet|middlewares|tls\.options|modsecurity|^plugins$|^policies$`)
)

// renamedAllowLists holds the new and the old name of one annotation.
var renamedAllowLists = [][2]string{
	{"haproxy.router.openshift.io/ip_allowlist", "haproxy.router.openshift.io/ip_whitelist"},
	{"nginx.ingress.kubernetes.io/allowlist-source-range", "nginx.ingress.kubernetes.io/whitelist-source-range"},
}

// superseded reports whether the annotation's controller would read its other
// name instead: the new one wins, unless it is empty.
func superseded(key string, annotations map[string]string) bool {
	for _, names := range renamedAllowLists {
		newer, older := annotations[names[0]], annotations[names[1]]
		if key == names[1] && newer != "" || key == names[0] && newer == "" && older != "" {
			return true
		}
	}
	return false
}

// restriction limits who may use a route. The zero value admits everyone.
type restriction struct {
	// allow is sorted and has no overlaps. Empty admits everyone.
	allow []netip.Prefix
	// obstacle says why the restriction cannot be enforced, if so.
	obstacle string
}

func unenforceable(format string, args ...any) restriction {
	return restriction{obstacle: fmt.Sprintf(format, args...)}
}

func (r restriction) open() bool { return len(r.allow) == 0 && r.obstacle == "" }

// and admits only those whom both restrictions admit.
func (r restriction) and(other restriction) restriction {
	switch {
	case r.obstacle != "" || other.open():
		return r
	case other.obstacle != "" || r.open() || slices.Equal(r.allow, other.allow):
		return other
	}
	common := intersect(r.allow, other.allow)
	if len(common) == 0 {
		return unenforceable("the allow lists that apply have no address in common")
	}
	return restriction{allow: common}
}

func annotationRestriction(annotations map[string]string) restriction {
	var all restriction
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		prefix, name, _ := strings.Cut(strings.ToLower(key), "/")
		switch {
		case !controllerPrefix.MatchString(prefix):
		case superseded(key, annotations):
		case allowListName.MatchString(name):
			all = all.and(parseAllowList(key, annotations[key]))
		case otherGuardName.MatchString(name) && annotations[key] != "false", limitsConnections(key, annotations):
			all = all.and(unenforceable("meshgate cannot enforce the annotation %s", key))
		}
	}
	return all
}

// limitsConnections knows the limits that OpenShift's router puts on passthrough
// too. NGINX's limits are on HTTP requests, and never reach such a connection.
func limitsConnections(key string, annotations map[string]string) bool {
	const perSource = "haproxy.router.openshift.io/rate-limit-connections"
	limit, err := strconv.Atoi(annotations[key])
	if key == perSource+".concurrent-tcp" || key == perSource+".rate-tcp" {
		enabled, _ := strconv.ParseBool(annotations[perSource])
		return enabled && err == nil
	}
	return key == "haproxy.router.openshift.io/pod-concurrent-connections" && limit > 0
}

// parseAllowList takes both NGINX's commas and OpenShift's spaces.
func parseAllowList(key, value string) restriction {
	entries := strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(entries) == 0 || len(entries) > maxAllowListEntries {
		return unenforceable("the annotation %s must list 1 to %d addresses or CIDR ranges", key, maxAllowListEntries)
	}
	allow := make([]netip.Prefix, 0, len(entries))
	for _, entry := range entries {
		prefix, err := config.ParseNetwork(entry)
		if err != nil || prefix.Addr().Is4In6() { // One that is still mapped reaches beyond IPv4.
			return unenforceable("%.60q in the annotation %s is not an address or a CIDR range", entry, key)
		}
		allow = append(allow, prefix.Masked())
	}
	slices.SortFunc(allow, netip.Prefix.Compare)
	disjoint := allow[:1]
	for _, prefix := range allow[1:] {
		if !disjoint[len(disjoint)-1].Overlaps(prefix) {
			disjoint = append(disjoint, prefix)
		}
	}
	return restriction{allow: disjoint}
}

// intersect relies on prefixes that overlap being nested.
func intersect(a, b []netip.Prefix) []netip.Prefix {
	var common []netip.Prefix
	for len(a) > 0 && len(b) > 0 {
		if b[0].Compare(a[0]) < 0 {
			a, b = b, a // The first of a begins first, or is the wider.
		}
		if a[0].Overlaps(b[0]) {
			common = append(common, b[0])
			b = b[1:]
		} else {
			a = a[1:]
		}
	}
	return common
}
