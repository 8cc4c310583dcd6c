package config

import (
	"fmt"
	"math"
	"strings"
)

// longestTypo keeps the quadratic comparison away from huge words.
const longestTypo = 64

// nearest returns the choice that the fewest edits turn word into.
func nearest(word string, choices []string) (best string, distance int) {
	distance = math.MaxInt
	if len(word) > longestTypo {
		return "", distance
	}
	for _, choice := range choices {
		if d := editDistance(word, choice); d < distance {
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

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := previous[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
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
