package kube

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshgate/meshgate/proxy"
)

func TestConflicts(t *testing.T) {
	mesh := meshFor("a", "a.test")
	runScenarios(t, map[string]scenario{
		"the oldest wins": {
			given:  given{routeFor("z", "A.test", "a"), meshFor("b", "a.test")},
			routes: want{toA}, events: want{"b HostConflict"},
		},
		"one Service in two namespaces is two": {
			given:  given{mesh, serviceFor("a").in("other"), mesh.in("other")},
			routes: want{toA}, events: want{"a HostConflict"},
		},
		"another port": {
			given:  given{mesh, ingressFor("i", "a.test", "a").with("27199", "80")},
			routes: want{toA}, events: want{"i HostConflict"},
		},
		"one Service is no conflict": {
			given:  given{mesh, ingressFor("i", "a.test", "a"), traefikFor("t", matchA, "a"), routeFor("r", "a.test", "a")},
			routes: want{toA},
		},
		"an older mistake in the port harms no other": {
			given:  given{ingressFor("i", "a.test", "a").with("27199", "81"), mesh},
			routes: want{toA}, events: want{"i PortNotFound"},
		},
		"a restriction does not give the host away": {
			given:  given{routeFor("r", "a.test", "b").annotated(openShiftAllow, "?"), mesh},
			events: want{"a HostConflict", "r UnenforceableRestriction"},
		},
		"nor does one on another object": {
			given:  given{mesh, routeFor("r", "r.test", "a").annotated(openShiftAllow, "?"), meshFor("b", "a.test")},
			events: want{"a UnenforceableRestriction", "b HostConflict", "r UnenforceableRestriction"},
		},
		"a refused backend claims nothing": {
			given:  given{traefikFor("t", matchA, "b").with("port:", "namespace: other, port:"), mesh},
			routes: want{toA}, events: want{"t BackendRefused"},
		},
		"nor does an excluded object": {
			given:  given{routeFor("r", "a.test", "b").annotated(ignoreAnnotation, "true"), mesh},
			routes: want{toA},
		},
		"the loser's restriction stays with its Service": {
			given:  given{mesh, routeFor("r", "a.test", "b").annotated(openShiftAllow, "10.0.0.0/8")},
			routes: want{toA}, events: want{"r HostConflict"},
		},
	})
}

func TestSourceNamesEveryObject(t *testing.T) {
	routes, _ := translate(snapshotOf(meshFor("a", "a.test"), routeFor("r", "a.test", "a")))
	if got, want := routes["a.test"].Source, "AWXMeshIngress awx/a, Route awx/r"; got != want {
		t.Errorf("the source is %q, want %q", got, want)
	}
}

func TestRoutesNameTheirServices(t *testing.T) {
	routes, _ := translate(snapshotOf(traefikFor("t", matchA, "a").with("services: [", "services: [{name: b, port: ws},")))
	for home, want := range map[string][]string{
		"awx":   {"b.awx.svc", "b.awx", "b", "a.awx.svc", "a.awx", "a"},
		"other": {"b.awx.svc", "b.awx", "a.awx.svc", "a.awx"},
	} {
		if got := routes.sorted(home)[0].Services; !slices.Equal(got, want) {
			t.Errorf("from namespace %s the Services are %q, want %q", home, got, want)
		}
	}
}

func TestTheOldestAddressKeepsItsPeers(t *testing.T) {
	older := meshWith("a", "external_hostname: 203.0.113.9, external_ipaddress: 203.0.113.9")
	newer := meshWith("b", "external_hostname: 203.0.113.1, external_ipaddress: 203.0.113.1")
	const first, second = "203.0.113.9 [10.0.0.1:7000]", "203.0.113.1 [10.0.0.2:7000] exactly"
	runScenarios(t, map[string]scenario{
		"a second hop": {given: given{older, newer}, routes: want{second, first}, events: want{"b AddressConflict"}},
		"the oldest is kept shut": {
			given: given{older.annotated(nginxAllow, "nonsense"), newer}, routes: want{second},
			events: want{"a UnenforceableRestriction", "b AddressConflict"},
		},
		"the oldest is excluded": {given: given{newer.annotated(ignoreAnnotation, "true"), older}, routes: want{first}},
		"two addresses of one hop": {
			given: given{older.with("ipaddress: 203.0.113.9", "ipaddress: '2001:db8::9'")}, routes: want{"2001:db8::9 [10.0.0.1:7000] exactly", first},
		},
	})
}

func TestRestrictionsBindTheMeshIngress(t *testing.T) {
	mesh := meshWith("a", "external_hostname: a.test, external_ipaddress: 203.0.113.7")
	open := want{"203.0.113.7 [10.0.0.1:7000]", toA}
	limited := want{open[0] + " from [10.1.0.0/16]", open[1] + " from [10.1.0.0/16]"}
	blocked := want{"a UnenforceableRestriction", "a UnenforceableRestriction"}
	foreign := ingressFor("i", "other.test", "a").with("meshgate", "other")
	guarded := traefikFor("t", matchA, "a").with("match:", "middlewares: [{name: m}], match:")
	runScenarios(t, map[string]scenario{
		"its own annotation": {given: given{mesh.annotated(nginxAllow, "10.1.0.0/16")}, routes: limited},
		"annotations yet to be generated": {
			given:  given{mesh.with("{", `{ingress_annotations: "`+nginxAllow+`: 10.1.0.0/16\nx: true", `)},
			routes: limited,
		},
		"unreadable planned annotations": {given: given{mesh.with("{", "{ingress_annotations: text, ")}, events: blocked[:1]},
		"an Ingress of another class":    {given: given{mesh, foreign.annotated(nginxAllow, "10.1.0.0/16")}, routes: limited},
		"an edge Route": {
			given:  given{mesh, routeFor("r", "r.test", "a").with("passthrough", "edge").annotated(openShiftAllow, "10.1.0.0/16")},
			routes: limited,
		},
		"an object without a host": {
			given:  given{mesh, ingressFor("i", "", "a").annotated(nginxAllow, "10.1.0.0/16")},
			routes: limited, events: want{"i NoHost"},
		},
		"lists intersect": {
			given: given{
				mesh, foreign.annotated(nginxAllow, "10.0.0.0/8, 172.16.0.1"),
				routeFor("r", "a.test", "a").annotated(openShiftAllow, "10.1.0.0/16 192.168.0.0/16"),
			},
			routes: limited,
		},
		"nothing in common": {
			given:  given{mesh.annotated(nginxAllow, "10.1.0.0/16"), foreign.annotated(nginxAllow, "10.2.0.0/16")},
			events: blocked,
		},
		"a middleware":          {given: given{mesh, guarded}, events: append(blocked, "t UnenforceableRestriction")},
		"another entry point":   {given: given{mesh, guarded.with("websecure", "internal")}, events: blocked},
		"TLS options":           {given: given{mesh, traefikFor("t", matchA, "a").with("passthrough: true", "options: {name: o}")}, events: blocked},
		"another matcher":       {given: given{mesh, traefikFor("t", "ClientIP(`10.0.0.1`)", "a")}, events: append(blocked, "t UnenforceableRestriction")},
		"a malformed object":    {given: given{mesh, guarded.with("[{name: m}]", "text")}, events: append(blocked, "t UnenforceableRestriction")},
		"an excluded object":    {given: given{mesh, guarded.annotated(ignoreAnnotation, "true")}, events: blocked},
		"not if wholly ignored": {given: given{mesh, guarded.annotated(ignoreAnnotation, "all")}, routes: open},
		"not for another Service": {
			given:  given{mesh, guarded.with("name: a", "name: b")},
			routes: open, events: want{"t UnenforceableRestriction"},
		},
		"not from another namespace": {
			given:  given{mesh, guarded.in("tenant").with("websecure", "x").with("port:", "namespace: awx, port:")},
			routes: open,
		},
		"an open twin is no way around": {
			given:  given{ingressFor("twin", "a.test", "a"), mesh, foreign.annotated(nginxAllow, "10.1.0.0/16")},
			routes: limited,
		},
		"nor is the generated Route": {
			given:  given{meshWith("a", "").annotated(nginxAllow, "10.1.0.0/16"), routeFor("r", "a.test", "a").ownedBy("a")},
			routes: limited[1:],
		},
	})
}

func TestRestrictionsWithoutAMeshIngress(t *testing.T) {
	limited := ingressFor("i", "a.test", "a").annotated(nginxAllow, "10.1.2.3")
	runScenarios(t, map[string]scenario{
		"they bind the same host": {given: given{routeFor("r", "a.test", "a"), limited}, routes: want{toA + " from [10.1.2.3/32]"}},
		"so does a matcher beside HostSNI": {
			given:  given{routeFor("r", "a.test", "a"), routeFor("c", "c.test", "a"), traefikFor("t", "ClientIP(`10.0.0.1`) && "+matchA, "a")},
			routes: want{"c.test [10.0.0.1:7000]"}, events: want{"r UnenforceableRestriction", "t UnenforceableRestriction"},
		},
		"and no other": {
			given:  given{routeFor("r", "c.test", "a"), limited},
			routes: want{toA + " from [10.1.2.3/32]", "c.test [10.0.0.1:7000]"},
		},
		"one guarded rule skips the object": {
			given:  given{traefikFor("t", matchA, "a").with("routes: [", "routes: [{match: 'ALPN(`h2`)', services: [{name: b, port: ws}]},")},
			events: want{"t UnenforceableRestriction"},
		},
	})
}

func TestAnOversizedObjectIsSkippedAndStillRestricts(t *testing.T) {
	withHosts := func(count int) manifest {
		var rules strings.Builder
		for i := range count - 1 {
			fmt.Fprintf(&rules, "{host: h%d.test},", i)
		}
		return ingressFor("i", "i.test", "a").annotated(nginxAllow, "10.1.0.0/16").
			with("rules: [", "defaultBackend: {service: {name: a, port: {name: ws}}}, rules: ["+rules.String())
	}
	runScenarios(t, map[string]scenario{"too many hosts": {
		given:  given{withHosts(maxObjectSize + 1), meshFor("a", "a.test")},
		routes: want{toA + " from [10.1.0.0/16]"}, events: want{"i Unsupported"},
	}})

	const count = maxObjectSize - 1 // The last rule names the Service twice.
	s := snapshotOf(withHosts(count))
	if routes, _ := translate(s); len(routes) != count {
		t.Errorf("an object at the limit made %d routes, want %d", len(routes), count)
	}
	if guards := s.collectGuards(s.objects, nil).byService[objectName{"awx", "a"}]; len(guards) != 1 {
		t.Errorf("one allow list is applied %d times", len(guards))
	}
}

func TestExclusion(t *testing.T) {
	mesh := meshFor("a", "a.test")
	runScenarios(t, map[string]scenario{
		"true":                  {given: given{mesh.annotated(ignoreAnnotation, "true")}},
		"a slip still excludes": {given: given{mesh.annotated(ignoreAnnotation, "yes")}},
		"false":                 {given: given{mesh.annotated(ignoreAnnotation, "false")}, routes: want{toA}},
		"with what it generates": {
			given: given{mesh.annotated(ignoreAnnotation, "true"), routeFor("r", "a.test", "a").ownedBy("a")},
		},
	})
}

func TestAnnotations(t *testing.T) {
	const nginx, closed = "nginx.ingress.kubernetes.io/", "closed"
	for _, c := range []struct{ key, value, want string }{
		{nginxAllow, " 10.1.2.3/8 ,10.9.0.0/16,\n2001:db8::1,", "10.0.0.0/8 2001:db8::1/128"},
		{nginx + "allowlist-source-range", "::ffff:10.0.0.0/104", "10.0.0.0/8"},
		{"haproxy.router.openshift.io/ip_allowlist", "10.0.0.2  10.0.0.1", "10.0.0.1/32 10.0.0.2/32"},
		{nginxAllow, "", closed},
		{nginxAllow, "10.0.0.0/8, 10.0.0.300", closed},
		{nginxAllow, "fe80::1%eth0", closed},
		{nginxAllow, "::ffff:0.0.0.0/8", closed},
		{nginxAllow, strings.Repeat("10.0.0.1,", maxAllowListEntries+1), closed},
		{nginx + "denylist-source-range", "10.0.0.0/8", closed},
		{nginx + "auth-url", "https://auth.test", closed},
		{nginx + "auth-tls-secret", "awx/ca", closed},
		{nginx + "server-snippet", "deny all;", closed},
		{"traefik.ingress.kubernetes.io/router.middlewares", "awx-m@kubernetescrd", closed},
		{nginx + "enable-modsecurity", "false", ""},
		{nginx + "enable-global-auth", "false", ""},
		{nginx + "limit-whitelist", "10.0.0.0/8", ""},
		{nginx + "backend-protocol", "HTTPS", ""},
		{"example.com/auth-team", "blue", ""},
	} {
		r := annotationRestriction(map[string]string{c.key: c.value})
		var got []string
		for _, prefix := range r.allow {
			got = append(got, prefix.String())
		}
		if r.obstacle != "" {
			got = []string{closed}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: %.60q gives %q, want %q", c.key, c.value, got, c.want)
		}
	}
}

func TestOnlyLimitsThatBindPassthroughSkipAnObject(t *testing.T) {
	const router, rate = "haproxy.router.openshift.io/", "haproxy.router.openshift.io/rate-limit-connections"
	for _, c := range []struct {
		annotations map[string]string
		obstacle    string
	}{
		{map[string]string{rate: "true", rate + ".concurrent-tcp": "10"}, rate + ".concurrent-tcp"},
		{map[string]string{rate: "TRUE", rate + ".rate-tcp": "10"}, rate + ".rate-tcp"},
		{map[string]string{router + "pod-concurrent-connections": "10"}, router + "pod-concurrent-connections"},
		{map[string]string{router + "pod-concurrent-connections": "0"}, ""},
		{map[string]string{rate: "false", rate + ".rate-tcp": "10"}, ""},
		{map[string]string{rate: "true", rate + ".rate-http": "10"}, ""},
		{map[string]string{"nginx.ingress.kubernetes.io/limit-connections": "10"}, ""},
	} {
		got := annotationRestriction(c.annotations)
		if got.open() != (c.obstacle == "") || !strings.HasSuffix(got.obstacle, c.obstacle) {
			t.Errorf("%v gives %+v, want the obstacle %q", c.annotations, got, c.obstacle)
		}
	}
}

func TestAndAdmitsExactlyWhomBothAdmit(t *testing.T) {
	addr := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, last}) }
	list := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
		return netip.PrefixFrom(addr(rapid.Byte().Draw(t, "last")), rapid.IntRange(24, 32).Draw(t, "bits"))
	}), 1, 6)
	admits := func(allow []netip.Prefix, last int) bool {
		return slices.ContainsFunc(allow, func(p netip.Prefix) bool { return p.Contains(addr(byte(last))) })
	}
	parse := func(allow []netip.Prefix) restriction {
		var text []string
		for _, prefix := range allow {
			text = append(text, prefix.String())
		}
		return parseAllowList("key", strings.Join(text, ","))
	}
	rapid.Check(t, func(t *rapid.T) {
		a, b := list.Draw(t, "a"), list.Draw(t, "b")
		both := parse(a).and(parse(b))
		if both.open() {
			t.Fatal("two restrictions add up to none")
		}
		for last := range 256 {
			if got := admits(both.allow, last); got != (admits(a, last) && admits(b, last)) {
				t.Fatalf("%v admits %v: %v", both.allow, addr(byte(last)), got)
			}
		}
	})
}

func TestReplicasAgreeOnObjectsOfOneAge(t *testing.T) {
	s := snapshotOf(meshFor("a", "a.test"), meshFor("b", "a.test"), routeFor("a", "a.test", "b"), ingressFor("a", "a.test", "a"))
	for _, o := range s.objects {
		o.created = s.objects[0].created
	}
	first, firstNotices := translate(s)
	rapid.Check(t, func(t *rapid.T) {
		s.objects = rapid.Permutation(s.objects).Draw(t, "order")
		if routes, notices := translate(s); !reflect.DeepEqual(routes, first) || !slices.Equal(notices, firstNotices) {
			t.Fatalf("got %v, and before that %v", routes.sorted("awx"), first.sorted("awx"))
		}
	})
}

// The proxy applies all routes or none, so no object may yield a bad one.
func FuzzObjectsYieldValidRoutes(f *testing.F) {
	for _, m := range []manifest{
		meshWith("a", "external_hostname: a.test, external_ipaddress: '::1', ingress_annotations: 'a: b'"),
		ingressFor("i", "*.test", "a").annotated(nginxAllow, "10.0.0.0/8,::1"),
		traefikFor("t", matchA+" || HostSNI(`b.test`, `*`)", "a"), routeFor("r", "a.test", "b"),
		serviceFor("a"), sliceFor("a", "{addresses: [10.0.0.7]}"),
	} {
		f.Add(m.json(0))
	}
	base := []manifest{meshFor("a", "a.test")}
	f.Fuzz(func(t *testing.T, data []byte) {
		s := snapshotOf(base...)
		for _, decode := range decoders {
			decode(data).addTo(s)
		}
		routes, _ := translate(s)
		for _, r := range routes {
			if host, err := proxy.ParseHost(r.Host); err != nil || host != r.Host || host == "*" {
				t.Errorf("host %q: %v", r.Host, err)
			}
			for _, backend := range r.Backends {
				if _, err := proxy.ParseBackend(backend); err != nil {
					t.Error(err)
				}
			}
			if slices.ContainsFunc(r.AllowFrom, func(p netip.Prefix) bool { return !p.IsValid() }) {
				t.Errorf("allow list %v", r.AllowFrom)
			}
		}
	})
}

func TestARenamedAllowListIsReadAsItsControllerDoes(t *testing.T) {
	for _, names := range renamedAllowLists {
		route := func(newer, older string) given {
			return given{routeFor("r", "a.test", "a").annotated(names[0], newer).annotated(names[1], older)}
		}
		runScenarios(t, map[string]scenario{
			"the new name wins":     {given: route("10.1.0.0/16", "10.2.0.0/16"), routes: want{toA + " from [10.1.0.0/16]"}},
			"over a broken old one": {given: route("10.1.0.0/16", "?"), routes: want{toA + " from [10.1.0.0/16]"}},
			"unless it is empty":    {given: route("", "10.2.0.0/16"), routes: want{toA + " from [10.2.0.0/16]"}},
			"a broken one shuts":    {given: route("?", "10.2.0.0/16"), events: want{"r UnenforceableRestriction"}},
			"as do two empty ones":  {given: route("", ""), events: want{"r UnenforceableRestriction"}},
		})
	}
}

func TestAPriorityThatMattersIsReported(t *testing.T) {
	prioritized := func(m manifest) manifest { return m.with("match:", "priority: 10, match:") }
	first, second := traefikFor("first", matchA, "a"), traefikFor("second", matchA, "b")
	for name, objects := range map[string]given{
		"on the newer object": {first, prioritized(second)},
		"on the older":        {prioritized(first), second},
		"within one":          {first.with("}]}]", "}]}, {priority: 10, match: '"+matchA+"', services: [{name: b, port: ws}]}]")},
		"on a wildcard":       {first, prioritized(traefikFor("second", "HostSNI(`*.test`)", "b"))},
	} {
		if _, notices := translate(snapshotOf(objects...)); len(notices) != 1 || !strings.Contains(notices[0].message, "priority") {
			t.Errorf("%s: the notices are %v", name, notices)
		}
	}
	runScenarios(t, map[string]scenario{"without a rival": {given: given{prioritized(first)}, routes: want{toA}}})
}
