package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // for the page, its style and its script
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"
)

// maxRows bounds each table.
const maxRows = 200

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	styleSource string
	//go:embed page.js
	scriptSource string

	// A browser hashes them after turning CRLF, as in a Windows checkout, into LF.
	style  = strings.ReplaceAll(styleSource, "\r\n", "\n")
	script = strings.ReplaceAll(scriptSource, "\r\n", "\n")

	// policy allows the page's own style and script, and requests to itself.
	policy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
		"; connect-src 'self'; require-trusted-types-for 'script'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

func hashSource(text string) string {
	digest := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'"
}

// Page is the handler of the status page.
type Page struct {
	gateway Source
	version string
	layout  *template.Template
	traffic trafficHistory
	// rendering has one place, so that many viewers take no more than one core from the links.
	rendering chan struct{}
}

// NewPage returns the page of a gateway. Its plot is empty without [Page.Sample].
func NewPage(gateway Source, version string) *Page {
	layout := template.Must(template.New("page").Parse(pageSource))
	return &Page{gateway: gateway, version: version, layout: layout, rendering: make(chan struct{}, 1)}
}

type view struct {
	Report report
	Plot   plot
	Style  template.CSS
	Script template.JS
	Time   string
	// Matches counts what Search found. It is empty without a valid search.
	Search, Matches, SearchError string
	// Live is false while the viewer has paused the page.
	Live bool
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")

	query := r.URL.Query()
	v := view{Search: strings.TrimSpace(query.Get("search")), Live: !query.Has("paused")}
	v.Style, v.Script = template.CSS(style), template.JS(script)
	filter, err := parseQuery(v.Search)
	if err != nil { // The page goes on, and shows everything.
		filter = Filter{}
		v.SearchError = cell(err.Error())
	}
	filter.Limit = maxRows
	filter.troubleFirst = true
	page, err := p.render(r.Context(), v, filter)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(page)
}

func (p *Page) render(ctx context.Context, v view, filter Filter) ([]byte, error) {
	select {
	case p.rendering <- struct{}{}:
		defer func() { <-p.rendering }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s, err := ReadStatus(p.gateway, p.version, filter)
	if err != nil {
		return nil, err
	}
	v.Report = newReport(s)
	v.Plot = p.traffic.plot(s.Time)
	v.Time = s.Time.UTC().Format(time.TimeOnly + " MST")
	v.Report.Routes.troubleFirst(maxRows)
	v.Report.Backends.troubleFirst(maxRows)
	if v.Search != "" && v.SearchError == "" {
		var refusals int
		for _, group := range s.Refusals {
			refusals += len(group.Recent)
		}
		v.Matches = fmt.Sprintf("%s, %s and %s",
			Count(s.Nodes.Matched, "node"), Count(len(s.Connections)+s.Omitted, "connection"), Count(refusals, "refused peer"))
	}
	var page bytes.Buffer
	err = p.layout.Execute(&page, v)
	return page.Bytes(), err
}
