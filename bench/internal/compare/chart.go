package compare

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth, labelWidth = 900, 440
	lineHeight             = 24
	// unitWidth is the length of a bar that equals the best rival.
	unitWidth  = 200
	longestBar = 1.7
)

const chartStyle = `<style>
text{font:13px sans-serif;fill:#1f2328}.head{font-weight:bold}.page{fill:#fff}
.ahead{fill:#1a7f64}.behind{fill:#c2610c}.even{stroke:#57606a;stroke-dasharray:3 3}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.even{stroke:#9198a1}}
</style>`

// chart draws each ratio as a bar. Rates are turned into costs, so that
// shorter is better throughout.
func chart(tables []table) string {
	var body strings.Builder
	y := lineHeight
	for _, t := range tables {
		y += lineHeight + lineHeight/3
		fmt.Fprintf(&body, `<text class="head" x="12" y="%d">%s</text>`+"\n", y, html.EscapeString(t.Title))
		for _, r := range t.Rows {
			if r.Ratio <= 0 {
				continue
			}
			cost, class := r.Ratio, "ahead"
			if r.HigherIsBetter {
				cost = 1 / cost
			}
			if cost >= 1.005 {
				class = "behind"
			}
			y += lineHeight
			width := min(cost, longestBar) * unitWidth
			fmt.Fprintf(&body, `<text x="24" y="%d">%s</text><rect class="%s" x="%d" y="%d" width="%.1f" height="16"/><text x="%.0f" y="%d">%.2f× %s</text>`+"\n",
				y, html.EscapeString(r.Name), class, labelWidth, y-13, width, labelWidth+max(width, unitWidth)+8, y, cost, html.EscapeString(r.Rival))
		}
	}
	height, even := y+lineHeight, labelWidth+unitWidth
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" role="img">
<title>meshgate's cost as a share of the best alternative's</title>
%[3]s
<rect class="page" width="%[1]d" height="%[2]d"/>
<text class="head" x="12" y="%[4]d">Cost as a share of the best alternative's. Shorter is better; rates are shown as time taken.</text>
%[5]s<line class="even" x1="%[6]d" x2="%[6]d" y1="%[7]d" y2="%[8]d"/>
</svg>
`, chartWidth, height, chartStyle, lineHeight, body.String(), even, 2*lineHeight, y+8)
}
