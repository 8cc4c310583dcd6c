package awx

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
)

// The limits on one reading. A large AWX has some thousands of instances, of 1.5 KB each.
const (
	pageTimeout, readingTimeout = 15 * time.Second, 5 * time.Minute
	maxPages, maxRows           = 1000, 50_000
	maxPageBytes, maxListBytes  = 2 << 20, 128 << 20
	// A row or a peer takes far more memory than its JSON may, so bytes alone are no bound. AWX gives 200 rows a page at most.
	maxPageRows, maxPeers = 1000, 500_000
	maxTokenBytes         = 16 << 10
	maxRedirects          = 5
	// maxName is AWX's own limit, with room to spare. Longer text than maxText, or a longer state or type, is cut.
	maxName, maxText, maxWord = 255, 1000, 40
	// firstPage asks for few rows, as AWX spends about 7 ms of CPU on each, and a busy one must still answer in time.
	firstPage = "order_by=id&page_size=50"
)

// client makes the requests of one reading.
type client struct {
	http  http.Client
	api   *url.URL
	token string
}

// read returns both of AWX's lists, whole, or an error that is free of the token.
// It opens the token's file and the CA's each time, and so follows their changes.
func read(ctx context.Context, settings *config.AWX) (inventory, error) {
	c, err := newClient(settings)
	if err != nil {
		return inventory{}, err
	}
	defer c.http.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, readingTimeout)
	defer cancel()
	found, err := c.readInventory(ctx)
	if err != nil {
		return inventory{}, errors.New(c.clean(err.Error(), maxText))
	}
	return found, nil
}

func newClient(settings *config.AWX) (*client, error) {
	api, err := url.Parse(settings.URL)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(api.Path+"/", "/api/") && !strings.HasSuffix(api.Path, "/v2") {
		api = api.JoinPath("api")
	}
	if !strings.HasSuffix(api.Path, "/v2") {
		api = api.JoinPath("v2")
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
	if api.Scheme == "https" { // Without TLS, a proxy would see the token.
		transport.Proxy = http.ProxyFromEnvironment
	}
	if settings.CA != "" {
		if transport.TLSClientConfig.RootCAs, err = certs.ReadPool(settings.CA); err != nil {
			return nil, err
		}
	}
	c := &client{api: api}
	c.http = http.Client{Transport: transport, Timeout: pageTimeout, CheckRedirect: c.checkRedirect}
	c.token, err = readToken(settings.TokenFile)
	return c, err
}

func readToken(path string) (string, error) {
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxTokenBytes) {
		return "", fmt.Errorf("the token file %s must be a regular file of at most %d KiB", path, maxTokenBytes>>10)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("the token file: %w", err)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	token := strings.TrimSpace(text)
	if err != nil || token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token file %s must hold the token, and nothing else", path)
	}
	return token, nil
}

// isOwn reports whether the token may go to a URL. Go's own rule would also send it to other ports and subdomains.
func (c *client) isOwn(u *url.URL) bool {
	return u.Scheme == c.api.Scheme && strings.EqualFold(u.Host, c.api.Host)
}

func (c *client) checkRedirect(next *http.Request, via []*http.Request) error {
	if !c.isOwn(next.URL) || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// clean bounds a text of AWX's, which might also repeat the token.
func (c *client) clean(text string, limit int) string {
	text = strings.ReplaceAll(text, c.token, "[token]")
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}

func (c *client) readInventory(ctx context.Context) (found inventory, err error) {
	peers := 0
	found.Instances, err = readList(ctx, c, "instances/", func(in *instance) error {
		peers += len(in.Peers)
		if peers > maxPeers {
			return fmt.Errorf("the instances are past the limit of %d peers in all", maxPeers)
		}
		if in.Hostname == "" || len(in.Hostname) > maxName {
			return fmt.Errorf("the hostname of instance %d is empty, or longer than %d bytes", in.ID, maxName)
		}
		in.Hostname, in.Errors = c.clean(in.Hostname, maxName), c.clean(in.Errors, maxText)
		in.Type, in.State = c.clean(in.Type, maxWord), c.clean(in.State, maxWord)
		return nil
	})
	if err != nil {
		return found, err
	}
	if len(found.Instances) == 0 {
		return found, errors.New("AWX lists no instances; the token's user must be a System Auditor")
	}
	found.Addresses, err = readList(ctx, c, "receptor_addresses/", func(a *address) error {
		a.Host = c.clean(a.Host, maxName)
		return nil
	})
	return found, err
}

// readList follows a list's pages, and has admit check and clean each row. Of each link it takes
// only the query, since behind a proxy that moves the API, AWX does not know its own path.
func readList[Row instance | address](ctx context.Context, c *client, name string, admit func(*Row) error) (rows []Row, err error) {
	location := c.api.JoinPath(name)
	location.RawQuery = firstPage
	asked := map[string]bool{}
	count, size := 0, 0
	for !asked[location.RawQuery] && len(asked) < maxPages {
		asked[location.RawQuery] = true
		body, err := c.get(ctx, location)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("%s did not answer in time", c.api.Host)
		}
		if err != nil {
			return nil, err
		}
		var p struct {
			Count int    `json:"count"`
			Next  string `json:"next"`
			// Results is an array so that the rows past its end take no memory.
			Results *[maxPageRows + 1]*Row `json:"results"`
		}
		if err := json.Unmarshal(body, &p); err != nil || p.Results == nil {
			return nil, fmt.Errorf("the reply from %s is not a list of AWX's; check awx.url", location)
		}
		if p.Results[maxPageRows] != nil {
			return nil, fmt.Errorf("a page from AWX is past the limit of %d rows", maxPageRows)
		}
		for i := 0; p.Results[i] != nil; i++ {
			if err := admit(p.Results[i]); err != nil {
				return nil, err
			}
			rows = append(rows, *p.Results[i])
		}
		size += len(body)
		next, err := location.Parse(p.Next)
		switch {
		case max(len(rows), p.Count) > maxRows || size > maxListBytes:
			return nil, fmt.Errorf("the list %s is past the limit of %d rows or %d MiB", name, maxRows, maxListBytes>>20)
		case len(asked) > 1 && p.Count != count: // Rows have moved between pages, so one may have been skipped.
			return nil, fmt.Errorf("the list %s changed while it was read", name)
		case p.Next == "" && len(rows) < p.Count: // The nodes that are left out would look removed.
			return nil, fmt.Errorf("the list %s ends after %d of its %d rows", name, len(rows), p.Count)
		case p.Next == "":
			return rows, nil
		case err != nil || !c.isOwn(next):
			return nil, fmt.Errorf("the next page of %s is on another host, which does not get the token: %q", name, p.Next)
		}
		count, location.RawQuery = p.Count, next.RawQuery
	}
	return nil, fmt.Errorf("the list %s repeats a page, or is past the limit of %d pages", name, maxPages)
}

func (c *client) get(ctx context.Context, location *url.URL) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Accept", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The wrapper only adds the URL.
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, fmt.Errorf("AWX refuses the token (%d); it must be a System Auditor's, and not have expired", code)
	case code == http.StatusNotFound:
		return nil, fmt.Errorf("AWX has no %s (404); if its API is under another path, give that in awx.url", location)
	case response.Header.Get("Location") != "":
		return nil, fmt.Errorf("AWX redirects to %q, which does not get the token; correct awx.url", response.Header.Get("Location"))
	case code != http.StatusOK:
		return nil, fmt.Errorf("AWX answers %d %s", code, http.StatusText(code))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes+1))
	if len(body) > maxPageBytes {
		return nil, fmt.Errorf("a page from AWX is past the limit of %d MiB", maxPageBytes>>20)
	}
	return body, err
}
