package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // for the page and its style
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	pageConnections    = 200
	pageRefreshSeconds = 5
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

type statusPage struct {
	gateway Observed
	version string
	traffic trafficHistory

	// turn has one place, which keeps any number of viewers to one core.
	turn chan struct{}
}

func newStatusPage(gateway Observed, version string) *statusPage {
	return &statusPage{gateway: gateway, version: version, turn: make(chan struct{}, 1)}
}

type pageData struct {
	Report report
	Plot   plot
	Style  template.CSS
	Time   string
	Search string
	// Refresh is in seconds, and zero while the viewer has paused the page.
	Refresh int
}

func (p *statusPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", pagePolicy())
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")

	query := r.URL.Query()
	filter := Filter{Search: strings.TrimSpace(query.Get("search")), Limit: pageConnections}
	if err := filter.Validate(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	page, err := p.render(r.Context(), filter, query.Has("paused"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(page)
}

// awaitTurn lets a viewer that has gone leave the queue, which would otherwise
// grow without bound.
func (p *statusPage) awaitTurn(ctx context.Context) error {
	select {
	case p.turn <- struct{}{}:
		return nil // Even for a client that has half-closed, which ends ctx.
	default:
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *statusPage) render(ctx context.Context, filter Filter, paused bool) ([]byte, error) {
	if err := p.awaitTurn(ctx); err != nil {
		return nil, err
	}
	defer func() { <-p.turn }()
	status, err := snapshot(p.gateway, p.version, filter)
	if err != nil {
		return nil, err
	}
	data := pageData{
		Report: newReport(status), Plot: p.traffic.plot(), Style: template.CSS(pageStyle),
		Time: status.Time.UTC().Format(time.TimeOnly + " MST"), Search: filter.Search,
	}
	if !paused {
		data.Refresh = pageRefreshSeconds
	}
	var page bytes.Buffer
	err = pageTemplate().Execute(&page, data)
	return page.Bytes(), err
}
