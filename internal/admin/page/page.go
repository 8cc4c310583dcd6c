// Package page is the status page: one HTML document, with its traffic plot.
package page

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the page and its style
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/admin/report"
	"github.com/meshgate/meshgate/internal/admin/status"
)

const (
	maxConnections = 200
	refreshSeconds = 5
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	styleSource string

	// A browser hashes the style after turning CRLF, as in a Windows checkout, into LF.
	pageStyle    = strings.ReplaceAll(styleSource, "\r\n", "\n")
	pageTemplate = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("page").Parse(pageSource))
	})
)

// pagePolicy allows the page's own style and search form, and nothing else.
func pagePolicy() string {
	digest := sha256.Sum256([]byte(pageStyle))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) +
		"'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
}

// Page is the handler of the status page.
type Page struct {
	gateway status.Source
	version string
	traffic trafficHistory
}

// New returns the page of a gateway. Its plot is empty without [Page.Sample].
func New(gateway status.Source, version string) *Page {
	return &Page{gateway: gateway, version: version}
}

type view struct {
	Report report.Report
	Plot   plot
	Style  template.CSS
	Time   string
	Search string
	// Refresh is in seconds, and zero while the viewer has paused the page.
	Refresh int
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", pagePolicy())
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")

	query := r.URL.Query()
	filter := status.Filter{Search: strings.TrimSpace(query.Get("search")), Limit: maxConnections}
	if err := filter.Validate(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	page, err := p.render(filter, query.Has("paused"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(page)
}

func (p *Page) render(filter status.Filter, paused bool) ([]byte, error) {
	s, err := status.Read(p.gateway, p.version, filter)
	if err != nil {
		return nil, err
	}
	data := view{
		Report: report.New(s), Plot: p.traffic.plot(), Style: template.CSS(pageStyle),
		Time: s.Time.UTC().Format(time.TimeOnly + " MST"), Search: filter.Search,
	}
	if !paused {
		data.Refresh = refreshSeconds
	}
	var page bytes.Buffer
	err = pageTemplate().Execute(&page, data)
	return page.Bytes(), err
}
