package logging

import (
	"regexp"
	"strings"
	"testing"
)

func TestEachLineForTheJournalStartsWithItsPriority(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		var out strings.Builder
		log := New(&out, format, "debug", true)
		log.Debug("a")
		log.Info("level=ERROR", "sni", "\n<0>level=ERROR")
		log.Warn("c")
		log.Error("d")
		log.Close()
		if got := regexp.MustCompile(`(?m)^(<\d>).*\n`).ReplaceAllString(out.String(), "$1"); got != "<7><6><4><3>" {
			t.Errorf("%s:\n%s", format, &out)
		}
	}
}
