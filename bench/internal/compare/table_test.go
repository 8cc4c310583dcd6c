package compare

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestARowComparesWithTheBestRivalRoundByRound(t *testing.T) {
	figures := map[string][]float64{"small": {5, 5, 5}, "large": {10, 40, 20}, haproxy: {15, 15, 15}, meshgate: {9, 36, 18}}
	rate := goal{name: "rate", atLeast: true, target: 0.95}
	rows := []row{trialOf(rate, figures).row(rate)}
	figures[meshgate], figures["large"] = []float64{29, 30, 31}, []float64{20, 20, 20}
	for _, g := range []goal{
		{name: "cost", target: 7}, {name: "named", rivals: []string{haproxy}, target: 3}, {name: "alone", rivals: []string{traefik}, target: 1},
	} {
		rows = append(rows, trialOf(g, figures).row(g))
	}
	for _, line := range []string{
		"| rate | large: 20 | 18 | 0.90 (0.90–0.90) | 3 | ≥ 0.95 | **missed** |\n",
		"| cost | small: 5 | 30 | 6.00 (5.52–6.52) | 3 | ≤ 7 | met |\n",
		"| named | HAProxy: 15 | 30 | 2.00 (1.84–2.17) | 3 | ≤ 3 | met |\n",
		"| alone |  | | | | ≤ 1 | not measured |\n",
	} {
		if !strings.Contains(table(rows), line) {
			t.Errorf("%q is not in\n%s", line, table(rows))
		}
	}
}

func TestARatioIsJudgedBeforeItIsRounded(t *testing.T) {
	for want, r := range map[string]row{
		"0.704 **missed**":  {goal: goal{target: 0.7}, interval: interval{ratio: 0.704}},
		"0.70 met":          {goal: goal{target: 0.7}, interval: interval{ratio: 0.696}},
		"1.00 met":          {goal: goal{target: 1}, interval: interval{ratio: 1}},
		"0.9499 **missed**": {goal: goal{atLeast: true, target: 0.95}, interval: interval{ratio: 0.9499}},
	} {
		if got := r.decimal(r.ratio) + " " + r.judge(interval{r.ratio, r.ratio, r.ratio}).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWritingReplacesOnlyTheResultsOfTheRealPage(t *testing.T) {
	before, after, err := splitPage("../../../docs/performance.md")
	must.Succeed(t, err)
	page := filepath.Join(t.TempDir(), "page.md")
	must.Succeed(t, os.WriteFile(page, []byte(before+beginMark+"old\n"+endMark+after), 0o600))
	must.Succeed(t, writePage(page, "new\n"))
	if got := string(must.Get(os.ReadFile(page))); got != before+beginMark+"new\n\n"+endMark+after {
		t.Errorf("got %s", got)
	}
}

func TestAMisspeltWorkloadIsNamed(t *testing.T) {
	if _, err := parseFlags([]string{"--only", "idel"}); err == nil || !strings.Contains(err.Error(), `"idel"`) {
		t.Errorf("got %v", err)
	}
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0.15432: "0.154", 2: "2", 999.7: "1,000", 1234567: "1,230,000"} {
		if got := number(value); got != want {
			t.Errorf("%v is %q, want %q", value, got, want)
		}
	}
}
