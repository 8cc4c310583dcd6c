//go:build unix

package web

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/statustest"
)

var (
	screenshots = flag.String("screenshots", "", "save a picture of each view of the status page in this directory")
	pageAddress = flag.String("page-address", "", "take the pictures from the gateway with this --metrics-listen")
)

func TestPageInChromium(t *testing.T) {
	b := startBrowser(t)
	_, sample := startWeb(t, statustest.Sample(), true)
	_, hostile := startWeb(t, statustest.WithText(`<img src=x onerror=alert(1)>`+statustest.HostileText+fmt.Sprintf("%0300d", 0)), true)

	for _, view := range []struct {
		name, scheme, background string
		width                    int
	}{
		{"light", "light", "rgb(245, 246, 248)", 1200},
		{"dark", "dark", "rgb(15, 19, 24)", 1200},
		{"phone", "light", "rgb(245, 246, 248)", 360},
	} {
		t.Run(view.name, func(t *testing.T) {
			b.call(t, "Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width":%d,"height":800,"deviceScaleFactor":1,"mobile":%t}`, view.width, view.name == "phone"))
			b.call(t, "Emulation.setEmulatedMedia", fmt.Sprintf(`{"features":[{"name":"prefers-color-scheme","value":%q}]}`, view.scheme))
			for _, address := range []string{sample, hostile} {
				b.open(t, "http://"+address+"/?paused")
				for claim, expression := range map[string]string{
					"the policy admits the style":   fmt.Sprintf("getComputedStyle(document.body).backgroundColor == %q", view.background),
					"the page fits the screen":      fmt.Sprintf("document.documentElement.scrollWidth <= %d", view.width),
					"nothing else is loaded":        `performance.getEntriesByType("resource").length == 0`,
					"no text has become an element": `document.querySelector("script, img") == null`,
				} {
					if !b.holds(t, expression) {
						t.Errorf("not true: %s", claim)
					}
				}
			}
			if !b.holds(t, `document.body.innerText.includes("<script>alert(1)</script>")`) {
				t.Error("the peer's text is not shown")
			}
			if *screenshots != "" {
				b.open(t, "http://"+cmp.Or(*pageAddress, sample)+"/")
				b.holds(t, "window.stop()") // A refresh would leave the capture unanswered.
				picture := b.call(t, "Page.captureScreenshot", `{"captureBeyondViewport":true}`).Result.Data
				if err := os.WriteFile(filepath.Join(*screenshots, view.name+".png"), picture, 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}

	t.Run("search, then refresh by itself", func(t *testing.T) {
		b.open(t, "http://"+sample+"/?paused")
		b.holds(t, `document.forms[0].search.value = "exec-"; document.forms[0].submit()`)
		narrowed := `location.search == "?search=exec-" && !document.body.innerText.includes("203.0.113.7")`
		b.await(t, narrowed+" && (window.stale = true)")
		b.await(t, narrowed+" && !window.stale")
	})
}
