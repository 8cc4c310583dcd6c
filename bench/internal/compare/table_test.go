package compare

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
)

func TestARowComparesWithTheBestSettingOfTheBestRivalRoundByRound(t *testing.T) {
	entrants := entrantsOf(noProxy, nginx, nginx, haproxy, meshgate)
	entrants[1].setting, entrants[2].setting = "small", "large"
	samples := [][]float64{{90, 90, 90}, {5, 5, 5}, {10, 40, 20}, {15, 15, 15}, {9, 36, 18}}

	rate := contestOf(figure{"rate", true, 0.95}, entrants, samples).row(0)
	if rate.Rival != nginx || rate.Cells[nginx] != (cell{20, "large"}) || math.Abs(rate.Ratio-0.9) > 1e-9 || rate.target() != "≥ 0.95×, missed" {
		t.Errorf("the rate row is %+v, %s", rate, rate.target())
	}
	samples[0], samples[4] = []float64{math.NaN(), math.NaN(), math.NaN()}, []float64{29, 30, 31}
	cost := contestOf(figure{"cost <a>", false, 7}, entrants, samples).row(0)
	if cost.Cells[nginx] != (cell{5, "small"}) || cost.target() != "≤ 7×, met" {
		t.Errorf("the cost row is %+v, %s", cost, cost.target())
	}
	alone := contestOf(figure{"alone", false, 1}, entrants[4:], samples[4:]).row(0)

	made := table{Title: "T", Columns: []string{noProxy, nginx, meshgate}, Rows: []row{cost, alone}}
	for _, line := range []string{"| cost <a> | | 5 | 30 | 6.00× NGINX (5.52–6.52) | ≤ 7×, met |\n", "| alone | | | 30 | | ≤ 1× |\n"} {
		if !strings.Contains(made.markdown(), line) {
			t.Errorf("%q is not in\n%s", line, made.markdown())
		}
	}
	var drawn struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart([]table{made})), &drawn); err != nil || len(drawn.Bars) != 2 {
		t.Errorf("the chart has %d rectangles (%v), want the page and one bar", len(drawn.Bars), err)
	}
}

func TestARatioIsJudgedBeforeItIsRounded(t *testing.T) {
	for want, r := range map[string]row{
		"0.704 ≤ 0.7×, missed":   {figure: figure{Target: 0.7}, Ratio: 0.704},
		"0.70 ≤ 0.7×, met":       {figure: figure{Target: 0.7}, Ratio: 0.696},
		"1.00 ≤ 1×, met":         {figure: figure{Target: 1}, Ratio: 1},
		"0.9499 ≥ 0.95×, missed": {figure: figure{HigherIsBetter: true, Target: 0.95}, Ratio: 0.9499},
	} {
		r.Verdict = r.judge(interval{r.Ratio, r.Ratio, r.Ratio})
		if got := r.decimal(r.Ratio) + " " + r.target(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0.15432: "0.154", 2: "2", 999.7: "1,000", 1234567: "1,230,000"} {
		if got := number(value); got != want {
			t.Errorf("%v is %q, want %q", value, got, want)
		}
	}
}
