package config

import (
	"fmt"
	"slices"
	"strings"
)

// schema lists the keys of one kind of block.
type schema struct {
	// where is the block's place, as a message gives it.
	where string
	keys  []string
}

var (
	topSchema = &schema{"at the top level",
		[]string{"listeners", "routes", "tunnel", "timeouts", "limits", "nodes", "awx"}}
	listenerSchema = &schema{`in an entry of "listeners"`,
		[]string{"address", "protocol", "accept_proxy_from", "trust_forwarded_from", "congestion_control"}}
	routeSchema = &schema{`in an entry of "routes"`,
		[]string{"host", "backends", "balance", "allow_from", "send_proxy", "mesh", "relay"}}
	relaySchema = &schema{`under a route's "relay"`,
		[]string{
			"cert", "key", "client_ca", "allow_nodes", "deny_nodes", "allow_unauthenticated",
			"backend_protocol", "backend_server_name", "backend_ca", "backend_cert", "backend_key",
		}}
	tunnelSchema = &schema{`under "tunnel"`,
		[]string{"address", "cert", "key", "client_ca"}}
	timeoutsSchema = &schema{`under "timeouts"`,
		[]string{"hello", "dial", "backend_wait", "backend_reply", "idle", "half_close", "unresponsive", "resume", "drain", "transfer_drain"}}
	limitsSchema = &schema{`under "limits"`,
		[]string{"max_connections", "max_connections_per_source", "new_connections_per_source", "max_buffer_memory"}}
	nodeSchema = &schema{`in an entry of "nodes"`,
		[]string{"name", "from"}}
	awxSchema = &schema{`under "awx"`,
		[]string{"url", "token_file", "ca", "interval", "hops"}}

	schemas = []*schema{
		topSchema, listenerSchema, routeSchema, relaySchema, tunnelSchema, timeoutsSchema, limitsSchema, nodeSchema, awxSchema,
	}
)

// homesOf says where a key may stand.
func homesOf(key string) (homes []string) {
	for _, s := range schemas {
		if slices.Contains(s.keys, key) {
			homes = append(homes, s.where)
		}
	}
	return homes
}

// explainUnknown says what to do about a key that s lacks.
func (s *schema) explainUnknown(written string) string {
	key := foldWord(written)
	if homes := homesOf(key); len(homes) > 0 && !slices.Contains(s.keys, key) {
		return fmt.Sprintf("the key %s is in the wrong place: it belongs %s; check its indentation", quote(written), oneOf(homes))
	}
	unknown := "unknown key " + quote(written)
	if strings.HasPrefix(key, "//") || strings.HasPrefix(key, "/*") {
		return unknown + "; a comment starts with #"
	}
	flag := strings.ReplaceAll(key, "_", "-")
	if s == topSchema && slices.Contains(flagNames(), flag) && flag != "listen" && flag != "route" {
		return fmt.Sprintf("%s; that is set by the flag --%s or the variable %s", unknown, flag, envName(flag))
	}
	if meant, ok := Suggest(key, s.keys); ok {
		return fmt.Sprintf("%s; did you mean %q?", unknown, meant)
	}
	for _, other := range schemas {
		if meant, distance := nearest(key, other.keys); distance <= 1 {
			return fmt.Sprintf("%s; did you mean %q, which belongs %s?", unknown, meant, oneOf(homesOf(meant)))
		}
	}
	return fmt.Sprintf("%s; a key %s is one of %s", unknown, s.where, oneOf(s.keys))
}
