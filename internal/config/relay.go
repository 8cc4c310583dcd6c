package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode"
)

func (r *fileReader) readRelay(b block) Relay {
	relay := Relay{BackendProtocol: protocolWSS}
	read(b.get("cert"), &relay.Cert, r.parsePath)
	read(b.get("key"), &relay.Key, r.parsePath)
	read(b.get("client_ca"), &relay.ClientCA, r.parsePath)
	read(b.get("allow_unauthenticated"), &relay.AllowUnauthenticated, ParseBool)
	relay.AllowNodes = readList(b.get("allow_nodes"), maxListSize, parseNodePattern)
	relay.DenyNodes = readList(b.get("deny_nodes"), maxListSize, parseNodePattern)
	b.refuseEmptyAllowList("allow_nodes", len(relay.AllowNodes))
	read(b.get("backend_protocol"), &relay.BackendProtocol, keyword(protocolWSS, protocolWS, protocolTLS, protocolTCP))
	read(b.get("backend_server_name"), &relay.BackendServerName, parseServerName)
	read(b.get("backend_ca"), &relay.BackendCA, r.parsePath)
	read(b.get("backend_cert"), &relay.BackendCert, r.parsePath)
	read(b.get("backend_key"), &relay.BackendKey, r.parsePath)
	if b.sound() {
		r.checkPeerSide(b, relay)
		completeBackendSide(b, &relay)
	}
	return relay
}

func (r *fileReader) checkPeerSide(b block, relay Relay) {
	// Behind a load balancer that ends TLS, a relay needs no certificate.
	wsOnly := r.hasWSListener && relay.Cert == "" && relay.Key == ""
	if wsOnly && !relay.AllowUnauthenticated {
		b.failf(`give "cert", "key" and "client_ca", or set "allow_unauthenticated: true" to serve the ws listener`)
		return
	}
	if !wsOnly {
		b.require("cert", "key")
	}
	if !relay.AllowUnauthenticated {
		if relay.ClientCA == "" {
			b.failf(`without "client_ca" the relay would authenticate nobody; give it, or set "allow_unauthenticated: true"`)
		}
		return
	}
	unauthenticated := b.get("allow_unauthenticated")
	if relay.ClientCA != "" && relay.Cert != "" && r.hasWSListener {
		unauthenticated.warnf("peers on a ws listener reach this route without the certificate that client_ca asks of the others")
	}
	if (relay.ClientCA == "" || r.hasWSListener) && len(relay.AllowNodes)+len(relay.DenyNodes) > 0 {
		unauthenticated.warnf("a peer without a certificate can claim any node ID, so allow_nodes and deny_nodes do not keep an intruder out")
	}
}

// completeBackendSide fills in the backend's files from the peer's side.
func completeBackendSide(b block, relay *Relay) {
	if relay.BackendProtocol == protocolWS || relay.BackendProtocol == protocolTCP {
		for _, key := range []string{"backend_server_name", "backend_ca", "backend_cert", "backend_key"} {
			if v := b.get(key); v.given() {
				v.warnf("it is not used, because backend_protocol %s has no TLS", relay.BackendProtocol)
			}
		}
		relay.BackendServerName, relay.BackendCA, relay.BackendCert, relay.BackendKey = "", "", "", ""
		return
	}
	relay.BackendCA = cmp.Or(relay.BackendCA, relay.ClientCA)
	relay.BackendCert = cmp.Or(relay.BackendCert, relay.Cert)
	relay.BackendKey = cmp.Or(relay.BackendKey, relay.Key)
	if (relay.BackendCert == "") != (relay.BackendKey == "") {
		b.require("backend_cert", "backend_key")
	}
	if relay.BackendCA == "" {
		b.warnf("with neither backend_ca nor client_ca, the backend's certificate must come from one of the system's CAs")
	}
}

func parseNodePattern(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil || strings.ContainsFunc(text, unicode.IsControl) {
		return "", fmt.Errorf("%s is neither a node ID nor a pattern such as exec-*", quote(text))
	}
	return text, nil
}

// parsePath makes a path absolute and checks that it is there, since here the
// error can still name the line.
func (r *fileReader) parsePath(text string) (string, error) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return "", fmt.Errorf(`the path %s has a control character; inside double quotes, write \ as \\`, quote(text))
	}
	if !filepath.IsAbs(text) {
		text = filepath.Join(r.folder, text)
	}
	if !r.foundFiles[text] {
		info, err := os.Stat(text)
		if err != nil {
			return "", fmt.Errorf("cannot read %s: %w", text, errors.Unwrap(err))
		}
		if info.IsDir() {
			return "", fmt.Errorf("%s is a folder, not a file", text)
		}
		r.foundFiles[text] = true
	}
	return text, nil
}
