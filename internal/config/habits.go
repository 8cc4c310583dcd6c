package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

// Some words of NGINX and HAProxy are also valid names, so they would pass unnoticed.
// They draw only a warning, since a host could really have one.

var serverOptions = []string{
	"backup", "check", "disabled", "down", "fall", "inter", "maxconn", "resolve", "resolvers", "rise",
	"send-proxy", "send-proxy-v2", "server", "ssl", "weight",
}

// hostHabit explains a route's host that was meant as a catch-all, or returns "".
func hostHabit(host string) string {
	if host == "default" || host == "default_server" || host == "_" {
		return fmt.Sprintf(`%s is taken as one name; for every other name, write "*"`, quote(host))
	}
	return ""
}

// optionHabits explains the options among the words of a server line, such as "hop:27199 backup".
func optionHabits(words []string) (habits []string) {
	for _, word := range words {
		if len(words) > 1 && slices.Contains(serverOptions, strings.ToLower(strings.TrimSuffix(word, ":27199"))) {
			habits = append(habits,
				fmt.Sprintf("%s is taken as one more backend; there are no server options, so list a standby last", quote(word)))
		}
	}
	return habits
}

// warnOfFlagHabits has only the parsed route to go by, as a flag's spaces and commas are alike.
func (s *Settings) warnOfFlagHabits(route proxy.Route) {
	if found := hostHabit(route.Host); found != "" {
		s.warnf("--route: %s", found)
	}
	for _, found := range optionHabits(route.Backends) {
		s.warnf("--route: %s", found)
	}
}
