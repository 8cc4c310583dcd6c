package config

import (
	"fmt"
	"math"
	"strings"

	"github.com/hbollon/go-edlib"
)

// longestTypo keeps the quadratic comparison away from huge words.
const longestTypo = 64

// nearest returns the choice that the fewest edits turn word into. A swap of neighbours is one edit.
func nearest(word string, choices []string) (best string, distance int) {
	distance = math.MaxInt
	if len(word) > longestTypo {
		return "", distance
	}
	for _, choice := range choices {
		if d := edlib.OSADamerauLevenshteinDistance(word, choice); d < distance {
			best, distance = choice, d
		}
	}
	return best, distance
}

// Suggest returns the choice that word most likely stands for, if any.
func Suggest(word string, choices []string) (string, bool) {
	if best, distance := nearest(word, choices); distance <= max(1, (len(word)+1)/3) {
		return best, true
	}
	for _, choice := range choices {
		if min(len(word), len(choice)) >= 3 && (strings.Contains(choice, word) || strings.Contains(word, choice)) {
			return choice, true
		}
	}
	return "", false
}

// oneOf writes choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// quote makes the operator's text safe and short enough for a message.
func quote(text string) string {
	return fmt.Sprintf("%.120q", text)
}
