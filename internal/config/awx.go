package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

const defaultAWXInterval = 30 * time.Second

// AWX is the awx block, with absolute paths.
type AWX struct {
	// URL is AWX's own address, or that of its API. It has no final slash.
	URL       string `json:"url"`
	TokenFile string `json:"token_file"`
	// CA is empty for the system's CAs.
	CA       string        `json:"ca,omitempty"`
	Interval time.Duration `json:"-"`
	// Hops is empty for every hop whose external address has a route.
	Hops []string `json:"hops,omitempty"`
}

func (r *fileReader) readAWX(v value) {
	if !v.given() {
		return
	}
	b := v.block(awxSchema)
	b.require("url", "token_file")
	awx := &AWX{Interval: defaultAWXInterval}
	var address *url.URL
	if read(b.get("url"), &address, parseAWXURL) {
		awx.URL = strings.TrimRight(address.String(), "/")
		if address.Scheme == "http" && !isNearby(address.Hostname()) {
			b.get("url").warnf("with http, the token crosses the network unencrypted; use https")
		}
	}
	read(b.get("token_file"), &awx.TokenFile, r.parseTokenPath)
	read(b.get("ca"), &awx.CA, r.parsePath)
	read(b.get("interval"), &awx.Interval, parseAWXInterval)
	awx.Hops = readList(b.get("hops"), maxListSize, func(name string) (string, error) { return name, nil })
	r.settings.AWX = awx
}

// parseAWXURL never repeats the text, which may hold a password or the token.
func parseAWXURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http":
		return nil, errors.New("this is not a URL such as https://awx.example.com")
	case address.User != nil || address.RawQuery != "":
		return nil, errors.New(`the URL may have no user, password or query; the token goes in "token_file"`)
	}
	address.Fragment = "" // A browser shows AWX's pages as /#/home.
	return address, nil
}

// isNearby reports whether a host is this machine, or a Service of its cluster.
func isNearby(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return !strings.Contains(host, ".") || strings.Contains(host+".", ".svc.")
}

// parseTokenPath does not repeat a bare word, which may be the token itself.
func (r *fileReader) parseTokenPath(text string) (string, error) {
	path, err := r.parsePath(text)
	if err != nil && !strings.ContainsAny(text, `./\`) {
		return "", fmt.Errorf("there is no such file in %s; put the token in a file, and give that file's path", r.folder)
	}
	return path, err
}

func parseAWXInterval(text string) (time.Duration, error) {
	interval, err := ParseDuration(text)
	if err == nil && interval < time.Second {
		err = fmt.Errorf("%s is under the least interval, of 1s", quote(text))
	}
	return interval, err
}
