package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	day         = 24 * time.Hour
	maxDuration = 365 * day
	maxCount    = 1_000_000_000
)

var separators = strings.NewReplacer("-", "_", " ", "_")

// foldWord makes least-connections and Least_Connections the same word.
func foldWord(word string) string {
	return separators.Replace(strings.ToLower(strings.TrimSpace(word)))
}

func keyword(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if word := foldWord(text); slices.Contains(choices, word) {
			return word, nil
		}
		return "", fmt.Errorf("%s is not one of %s", quote(text), oneOf(choices))
	}
}

// ParseBool also takes yes, on and the like, in any case.
func ParseBool(text string) (bool, error) {
	switch foldWord(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	default:
		return false, fmt.Errorf("%s is neither true nor false", quote(text))
	}
}

// Thousands may be grouped, but not with a dot: 1.000 could be one. The
// exponent is how Helm writes a million.
var countPattern = regexp.MustCompile(`^\+?((\d+|\d{1,3}([,_ ]\d{3})+)(\.00?)?|\d(\.\d+)?[eE]\+?\d+)$`)

func parseCount(text string) (int, error) {
	if countPattern.MatchString(text) {
		digits := strings.NewReplacer(",", "", "_", "", " ", "").Replace(text)
		if count, err := strconv.ParseFloat(digits, 64); err == nil && count <= maxCount && count == math.Trunc(count) {
			return int(count), nil
		}
	}
	return 0, fmt.Errorf("%s is not a whole number from 0 to %d", quote(text), maxCount)
}

var (
	durationTerm  = regexp.MustCompile(`^\s*(\d+\.?\d*|\.\d+)\s*([a-zµ]*)\s*`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond,
		"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
	}
)

// ParseDuration reads 90s, 1m30s, "1.5 minutes" and the like. A bare number is
// refused: it means seconds to NGINX and milliseconds to HAProxy.
func ParseDuration(text string) (time.Duration, error) {
	if number, err := strconv.ParseFloat(text, 64); err == nil && number == 0 {
		return 0, nil
	} else if err == nil && number > 0 && number <= maxCount {
		return 0, fmt.Errorf("%s needs a unit: write %gs for seconds", quote(text), number)
	}
	if strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("%s is negative", quote(text))
	}
	var total float64
	for rest := strings.ToLower(text); ; {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, fmt.Errorf("%s is not a duration such as 500ms, 30s, 5m or 1h30m", quote(text))
		}
		number, err := strconv.ParseFloat(term[1], 64)
		total += number * float64(durationUnits[term[2]])
		if err != nil || total > float64(maxDuration) {
			return 0, fmt.Errorf("%s is longer than the limit of %d days", quote(text), maxDuration/day)
		}
		rest = rest[len(term[0]):]
		if rest == "" {
			return time.Duration(math.Round(total)), nil
		}
	}
}

var memoryPattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(e\+?\d+)?\s*(?:([kmgt])(i?))?b?$`)

// ParseMemory reads a limit on memory, such as 256MiB, 256Mi, "1.5 GB" or a
// number of bytes. As in Kubernetes, a unit with an i counts in 1,024s and one
// without in 1,000s. Zero stands for the default.
func ParseMemory(text string) (int64, error) {
	parts := memoryPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%s is not an amount of memory such as 256MiB or 1.5GiB", quote(text))
	}
	size, _ := strconv.ParseFloat(parts[1]+parts[2], 64) // Too large a number is infinite.
	if unit, binary := parts[3], parts[4] != ""; binary {
		size *= math.Pow(1024, float64(1+strings.Index("kmgt", unit)))
	} else if unit != "" {
		size *= math.Pow(1000, float64(1+strings.Index("kmgt", unit)))
	} else if size > 0 && size < resource.MinBudget {
		return 0, fmt.Errorf("%s needs a unit, as in %gMiB", quote(text), size)
	}
	if size != 0 && (size < resource.MinBudget || size > resource.MaxBudget) {
		return 0, fmt.Errorf("%s is not from 1MiB to 1TiB", quote(text))
	}
	return int64(size), nil
}
