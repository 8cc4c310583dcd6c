package config

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAWXBlock(t *testing.T) {
	path := configPath(t)
	folder := filepath.Dir(path)
	s := mustParse(t, path, "awx: {url: 'https://awx.example.com/', token_file: relay.key, ca: ca.crt, interval: 1m, hops: [Mesh, b]}")
	equal(t, s.AWX, &AWX{
		URL: "https://awx.example.com", TokenFile: filepath.Join(folder, "relay.key"), CA: filepath.Join(folder, "ca.crt"),
		Interval: time.Minute, Hops: []string{"Mesh", "b"},
	})
	var out bytes.Buffer
	equal(t, s.WriteJSON(&out), nil)
	mentions(t, out.String(), `"awx": {..."token_file"..."interval": "1m0s"`)
}

func TestAWXURLsAsPeoplePasteThem(t *testing.T) {
	for text, want := range map[string]string{
		"awx.example.com": "https://awx.example.com",
		"HTTPS://awx.example.com/#/instances?page=2": "https://awx.example.com",
		"https://aap.example.com/api/controller/v2/": "https://aap.example.com/api/controller/v2",
		"http://awx-service.awx.svc:80":              "http://awx-service.awx.svc:80",
		"http://[::1]:8013":                          "http://[::1]:8013",
	} {
		s := mustParse(t, configPath(t), "awx: {token_file: relay.key, url: '"+text+"'}")
		equal(t, s.AWX.URL, want)
		equal(t, s.inputWarnings, nil)
	}
	s := mustParse(t, configPath(t), "awx: {token_file: relay.key, url: 'http://awx.example.com'}")
	mentions(t, strings.Join(s.inputWarnings, "\n"), "unencrypted")
}

func TestAWXMistakesAreNamedWithoutTheirSecrets(t *testing.T) {
	for keys, want := range map[string]string{
		"url: 'https://admin:S3CRET@a', token_file: relay.key":  "no user, password or query",
		"url: 'https://a/?token=S3CRET', token_file: relay.key": "no user, password or query",
		"url: 'ftp://admin:S3CRET@a', token_file: relay.key":    "not a URL",
		"url: a, token_file: S3CRET":                            "put the token in a file",
		"url: a, token: S3CRET":                                 "token_file",
		"url: a, token_file: gone.token":                        "cannot read...gone.token",
		"url: a, token_file: relay.key, interval: 500ms":        "1s",
	} {
		_, err := parseFile(configPath(t), "", []byte("awx: {"+keys+"}"))
		if err == nil || strings.Contains(err.Error(), "S3CRET") {
			t.Fatalf("%s gives: %v", keys, err)
		}
		mentions(t, err.Error(), want)
	}
}

func TestANodeThatAWXKnowsNeedsNoAddress(t *testing.T) {
	s := mustParse(t, configPath(t), "nodes: [exec-1]\nawx: {url: a, token_file: relay.key}")
	equal(t, s.inputWarnings, nil)
}
