package doctor

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshgate/meshgate/internal/testkit"
)

// useDNS has the rig dial by name, through a server that gives every query
// this code, and 127.0.0.1 as the address.
func (s *rig) useDNS(code dnsmessage.RCode) {
	server := listen(s.t, nil, func(conn net.Conn) {
		var length uint16
		_ = binary.Read(conn, binary.BigEndian, &length)
		query, _ := io.ReadAll(io.LimitReader(conn, int64(length)))
		var m dnsmessage.Message
		if m.Unpack(query) != nil {
			return
		}
		m.Response, m.RecursionAvailable, m.RCode = true, true, code
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
		}
		packed, _ := m.Pack()
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
	})
	s.options.resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server)
	}}
	s.URL.Host, s.options.Address = strings.Replace(s.options.Address, "127.0.0.1", meshName, 1), ""
}

func TestDNS(t *testing.T) {
	for _, test := range []struct {
		code   dnsmessage.RCode
		result Result
		detail string
	}{
		{dnsmessage.RCodeSuccess, Pass, "mesh.example.com is 127.0.0.1"},
		{dnsmessage.RCodeNameError, Fail, "does not exist"},
		{dnsmessage.RCodeServerFailure, Fail, "look-up of mesh.example.com failed"},
	} {
		s := newRig(t)
		s.useDNS(test.code)
		expect(t, s.run(), "dns", test.result, test.detail)
	}
}

// connectProxy lets me:secret reach the mesh's name, which is at hop.
func connectProxy(t *testing.T, hop string) string {
	return listen(t, nil, func(client net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(client))
		switch {
		case err != nil:
		case request.Header.Get("Proxy-Authorization") != "Basic bWU6c2VjcmV0":
			_, _ = io.WriteString(client, "HTTP/1.1 407 No\r\n\r\n")
		case request.Host == "tunnel.example.com:443":
			_, _ = io.WriteString(client, "HTTP/1.1 502 No\r\nContent-Length: 24\r\n\r\nmeshgate connect: no UDP")
		case request.Host != meshName+":443":
			_, _ = io.WriteString(client, "HTTP/1.1 403 No\r\n\r\n")
		default:
			server, err := net.Dial("tcp", hop)
			if err != nil {
				return
			}
			defer server.Close()
			_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	})
}

func TestHTTPSProxy(t *testing.T) {
	s := newRig(t)
	proxy := connectProxy(t, s.options.Address)
	s.useDNS(dnsmessage.RCodeNameError)
	s.options.proxyFor = nil
	for _, test := range []struct {
		proxy, noProxy, host, step string
		result                     Result
		detail                     string
	}{
		{"me:secret@" + proxy, "", meshName, "receptor", Pass, `"hop"`},
		{"me:secret@" + proxy, "", meshName, "dns", Skipped, "resolves the name"},
		{"me:secret@" + proxy, "example.com", meshName, "dns", Fail, "does not exist"},
		{"me:secret@" + proxy, "", "other.example.com", "tcp", Fail, "403 Forbidden"},
		{"me:secret@" + proxy, "", "tunnel.example.com", "tcp", Fail, `saying "meshgate connect: no UDP"`},
		{"secret:1234#word@" + proxy, "", meshName, "tcp", Fail, "not a proxy's URL"},
		{proxy, "", meshName, "tcp", Fail, "user and password"},
		{"me:secret@" + testkit.FreeAddr(t), "", meshName, "tcp", Fail, "gave no connection"},
	} {
		for name, value := range map[string]string{"https_proxy": "http://" + test.proxy, "no_proxy": test.noProxy} {
			t.Setenv(name, "")
			t.Setenv(strings.ToUpper(name), value)
		}
		s.URL = &url.URL{Scheme: "wss", Host: test.host}
		report := s.run()
		expect(t, report, test.step, test.result, test.detail)
		if strings.Contains(text(report), "secret") {
			t.Errorf("the password shows:\n%s", text(report))
		}
	}
}
