package tlsutil_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/meshgate/meshgate/tlsutil"
)

func ExampleHelloScanner() {
	client, server := net.Pipe()
	defer server.Close()
	refused := make(chan error)
	go func() { refused <- tls.Client(client, &tls.Config{ServerName: "mesh.example.com"}).Handshake() }()

	var scanner tlsutil.HelloScanner
	var received, name []byte
	err := tlsutil.ErrIncomplete
	for buf := make([]byte, 100); errors.Is(err, tlsutil.ErrIncomplete); {
		n, readErr := server.Read(buf)
		if readErr != nil {
			log.Fatal(readErr)
		}
		received = append(received, buf[:n]...)
		name, err = scanner.Scan(received)
	}
	fmt.Println(string(name), err)

	if _, err := server.Write(tlsutil.AlertUnrecognizedName.Record()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-refused)
	// Output:
	// mesh.example.com <nil>
	// remote error: tls: unrecognized name
}
