package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

const envPrefix = "MESHGATE_"

// scopeFlags exclude each other, so either one beats the variables of both.
var scopeFlags = []string{"namespace", "all-namespaces"}

// ApplyEnv gives each flag that was not on the command line the value of its
// variable: MESHGATE_LOG_LEVEL for --log-level. An empty variable is unset.
//
// A variable that matches no flag is no error, because Kubernetes sets
// MESHGATE_PORT and the like in every pod beside a Service named meshgate.
func ApplyEnv(set *pflag.FlagSet) error {
	scopeGiven := slices.ContainsFunc(scopeFlags, set.Changed)
	var errs []error
	set.VisitAll(func(flag *pflag.Flag) {
		if scopeGiven && slices.Contains(scopeFlags, flag.Name) {
			return
		}
		// Images and install scripts set MESHGATE_VERSION for their own ends.
		if flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		name := envName(flag.Name)
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			if err := setFromEnv(set, flag, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

func setFromEnv(set *pflag.FlagSet, flag *pflag.Flag, value string) error {
	if flag.Value.Type() == "bool" {
		on, err := ParseBool(value)
		if err != nil {
			return err
		}
		value = strconv.FormatBool(on)
	}
	return set.Set(flag.Name, value)
}

func envName(flag string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// envWarnings names the variables that are one slip away from a flag's, such
// as MESHGATE_ROUTES. Those that Kubernetes injects are all further off.
func envWarnings(environ []string) []string {
	var known, warnings []string
	for _, flag := range flagNames() {
		known = append(known, envName(flag))
	}
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, envPrefix) || slices.Contains(known, name) {
			continue
		}
		if meant, distance := nearest(strings.ToUpper(name), known); distance <= 1 {
			warnings = append(warnings, fmt.Sprintf("the variable %s is ignored; did you mean %s?", quote(name), meant))
		}
	}
	return warnings
}
