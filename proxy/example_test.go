package proxy_test

import (
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/meshgate/meshgate/proxy"
)

func Example() {
	hop := httptest.NewTLSServer(http.NotFoundHandler())
	defer hop.Close()

	server, err := proxy.New(proxy.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	err = server.Apply(proxy.Config{
		Listeners: []proxy.Listener{{Address: "127.0.0.1:0"}},
		Routes:    []proxy.Route{{Host: "*.example.com", Backends: []string{hop.Listener.Addr().String()}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	server.Start()

	// The peer trusts only the hop's certificate, so TLS runs end to end.
	roots := hop.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	for _, name := range []string{"mesh.example.com", "mesh.example.org"} {
		conn, err := tls.Dial("tcp", server.Addrs()[0].String(), &tls.Config{ServerName: name, RootCAs: roots})
		if err != nil {
			fmt.Println(name, "was refused:", err)
			continue
		}
		fmt.Println(name, "reached the hop")
		conn.Close()
	}
	// Output:
	// mesh.example.com reached the hop
	// mesh.example.org was refused: remote error: tls: unrecognized name
}
