//go:build unix

package admin

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

var (
	screenshots = flag.String("screenshots", "", "save a picture of each view of the status page in this directory")
	pageAddress = flag.String("page-address", "", "take the pictures from the gateway with this --metrics-listen")
)

// leastContrast is the lowest ratio between any text and its background, as WCAG measures it.
const leastContrast = `Math.min(...[...document.querySelectorAll("p, td, th, span, a, h2")].filter(e => e.innerText).map(e => {
	const light = color => color.match(/[\d.]+/g).slice(0, 3).map(c => c / 255)
		.map(c => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4).reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
	let background, opacity = 1;
	for (let box = e; box; box = box.parentElement) {
		const style = getComputedStyle(box);
		opacity *= style.opacity;
		if (style.backgroundColor != "rgba(0, 0, 0, 0)") background ??= style.backgroundColor;
	}
	const ratio = light(getComputedStyle(e).color) / light(background);
	return opacity < 1 ? 0 : Math.max(ratio, 1 / ratio);
}))`

// save keeps a picture of the whole page, if pictures were asked for.
func (b *browser) save(t *testing.T, name string) {
	if *screenshots != "" {
		picture := b.call(t, "Page.captureScreenshot", `{"captureBeyondViewport":true}`).Result.Data
		must.Succeed(t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}

func TestPageInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the page to update")
	}
	t.Parallel()
	b := startBrowser(t)
	_, sample := startWeb(t, sampleGateway(), true)
	_, hostile := startWeb(t, gatewayWithText(`<img src=x onerror=alert(1)>`+hostileText+fmt.Sprintf("%0300d", 0)), true)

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
				b.save(t, view.name)
			}
		})
	}

	b.call(t, "Emulation.setDeviceMetricsOverride", `{"width":800,"height":600,"deviceScaleFactor":1,"mobile":false}`)

	t.Run("a search has its count and its rows in view", func(t *testing.T) {
		b.open(t, "http://"+sample+"/?paused")
		b.holds(t, `document.forms[0].search.value = "exec-*"; document.forms[0].submit()`)
		b.await(t, `location.search == "?search=exec-*" && !data.innerText.includes("203.0.113.7") &&
			matches.innerText.includes("1 connection") && connections.querySelector("tbody tr").getBoundingClientRect().bottom < innerHeight`)
	})

	t.Run("an update keeps the selection, the scroll and the focus", func(t *testing.T) {
		gateway := crowdedGateway(300)
		_, address := startWeb(t, gateway, true)
		b.open(t, "http://"+address+"/")
		b.holds(t, `box = connections.querySelector(".table"); box.scrollLeft = 40; box.focus();
			getSelection().selectAllChildren(box.querySelector('[data-key="5"] [data-title=Peer]'))`)
		gateway.Change(func(conns []proxy.ConnInfo) []proxy.ConnInfo {
			conns[4].State, conns[299].State, conns[299].Node = "held", "held", `<img src=x>`
			return conns[1:]
		})
		b.await(t, `[...box.querySelectorAll("tbody tr")].slice(0, 4).map(row => row.dataset.key).join() == "5,300,2,3"`)
		if !b.holds(t, `getSelection() == "203.0.113.7:40001" && box.isConnected && box.scrollLeft == 40 && document.activeElement == box && !document.querySelector("img")`) {
			t.Error("one of them was lost")
		}
	})

	t.Run("the last data stays, marked stale, while the gateway is away", func(t *testing.T) {
		server, address := startWeb(t, sampleGateway(), true)
		b.open(t, "http://"+address+"/")
		// The port stays ours, and its connections go unanswered, as if the process were frozen.
		file := must.Get(server.listener.(*net.TCPListener).File())
		defer file.Close()
		server.Shutdown(t.Context())
		b.await(t, `document.body.innerText.startsWith("Stale") && document.body.innerText.includes("203.0.113.7")`)
		successor := ServeWeb(must.Get(net.FileListener(file)), http.NotFoundHandler(), NewPage(&fakeGateway{}, ""), noProxy, slog.Default())
		defer func() { successor.Shutdown(t.Context()) }()
		b.await(t, `document.body.innerText.startsWith("Healthy") && !document.body.innerText.includes("203.0.113.7")`)
	})

	t.Run("selected text is brought up to date, and a bad filter stops nothing", func(t *testing.T) {
		gateway := healthyGateway(2)
		_, address := startWeb(t, gateway, true)
		b.open(t, "http://"+address+"/?search=state%3Ddown")
		b.holds(t, `getSelection().selectAllChildren(document.body)`)
		gateway.Change(func(conns []proxy.ConnInfo) []proxy.ConnInfo { return conns[1:] })
		b.await(t, `health.innerText.startsWith("Trouble: 1 node is absent") && stale.hidden`)
	})

	for _, scheme := range []string{"light", "dark"} {
		t.Run("a crowded page can be read in the "+scheme, func(t *testing.T) {
			b.call(t, "Emulation.setDeviceMetricsOverride", `{"width":1280,"height":800,"deviceScaleFactor":1,"mobile":false}`)
			b.call(t, "Emulation.setEmulatedMedia", fmt.Sprintf(`{"features":[{"name":"prefers-color-scheme","value":%q}]}`, scheme))
			gateway := healthyGateway(200)
			gateway.Conns[189].Activity = "transfer"
			gateway.Conns[7].Node, gateway.Conns[7].PeerSilence = strings.Repeat("exec.eu-w", 8), 25*time.Second
			gateway.Conns[8].Node, gateway.Conns[8].CertificateExpires = "lima", time.Now().Add(time.Hour)
			server, address := startWeb(t, gateway, true)
			b.open(t, "http://"+address+"/")
			b.save(t, "crowded-"+scheme)
			for claim, expression := range map[string]string{
				"the hops are near the top": `backends.querySelector("tbody tr").getBoundingClientRect().bottom < 300`,
				"no column is out of view":  `[...document.querySelectorAll(".table")].every(box => box.scrollWidth <= box.clientWidth)`,
				"the text stands out":       leastContrast + " >= 4.5",
			} {
				if !b.holds(t, expression) {
					t.Errorf("not true: %s", claim)
				}
			}
			server.Shutdown(t.Context())
			b.await(t, `!stale.hidden`)
			b.save(t, "stale-"+scheme)
			if !b.holds(t, leastContrast+" >= 4.5") {
				t.Error("a stale page is too faint")
			}
			b.open(t, "http://"+sample+"/?paused")
			if !b.holds(t, `document.body.innerText.startsWith("Paused") && document.title.startsWith("Paused")`) {
				t.Error("a paused page looks live")
			}
		})
	}

	t.Run("without scripts it reloads", func(t *testing.T) {
		b.call(t, "Emulation.setScriptExecutionDisabled", `{"value":true}`)
		b.open(t, "http://"+sample+"/")
		b.await(t, `document.body.innerText.startsWith("Trouble: 1 of 2 backends is down") && (window.outdated = true)`)
		b.await(t, "!window.outdated")
	})
}
