// Package demo shows the gateway at work between a built-in hop and peers.
package demo

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/proxy"
)

const (
	meshName  = "mesh.example.com"
	wrongName = "typo.example.com"
	peerCount = 3
	mebibyte  = 1 << 20
	// payloadSize is what each peer sends and gets back.
	payloadSize = 2 * mebibyte
	// resumedSize is enough that bytes are in flight when a proxy is killed.
	resumedSize = 16 * mebibyte
	timeLimit   = time.Minute
)

const introduction = `meshgate is the way into an Ansible Receptor mesh. It reads the name that a peer
asks for (the TLS SNI) and passes the connection to that mesh's hop, unopened.

    peers  ==== mutual TLS ====>  meshgate  ==== the same TLS ====>  hop

This demo runs all three on loopback. The gateway is real; the hop and the peers
are stand-ins that speak WebSocket as Receptor does.
`

const conclusion = `
Everything worked. To put the gateway in front of a real hop, run:

    meshgate --route %[1]s=hop:27199

Then check the path from an execution node:

    meshgate doctor wss://%[1]s
`

type demo struct {
	out io.Writer
	// The peers' connections are closed when running ends, which ends any step.
	running context.Context
	// stops close all that the demo has started, and run last first.
	stops []func()
	ca    *tls.Certificate
	roots *x509.CertPool
	// server is the certificate for the mesh's name, which the hop shows, and later the tunnel.
	server  *tls.Certificate
	hop     net.Listener
	gateway *proxy.Server
	peers   []*peer
}

// Run plays the demo and tells its story on out.
func Run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	d := &demo{out: out, running: ctx, roots: x509.NewCertPool()}
	defer d.stop()
	fmt.Fprint(out, introduction)
	for i, step := range []struct {
		title string
		run   func() error
	}{
		{"Start a hop, and a gateway in front of it", d.start},
		{"Connect three peers through the gateway", d.connect},
		{fmt.Sprintf("Send %d MiB from each peer, which the hop echoes", payloadSize/mebibyte), d.transfer},
		{"Ask the gateway what it sees, as `meshgate status` does", d.showStatus},
		{"Dial a name that has no route", d.showRefusal},
		{"Kill a proxy in the middle of a tunnelled transfer", d.surviveKill},
	} {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, step.title)
		if err := step.run(); err != nil {
			return fmt.Errorf("step %d of the demo failed: %w", i+1, cmp.Or(context.Cause(ctx), err))
		}
	}
	_, err := fmt.Fprintf(out, conclusion, meshName)
	return err
}

func (d *demo) stop() {
	for _, stop := range slices.Backward(d.stops) {
		stop()
	}
}

func (d *demo) say(format string, args ...any) {
	fmt.Fprintf(d.out, "   "+format+"\n", args...)
}

func (d *demo) start() (err error) {
	if d.ca, err = d.issue("demo mesh CA"); err != nil {
		return err
	}
	d.roots.AddCert(d.ca.Leaf)
	if err := d.startHop(); err != nil {
		return err
	}
	d.say("The hop listens on %s and requires a certificate from the mesh CA.", d.hop.Addr())
	if d.gateway, err = d.startProxy(d.hop.Addr().String()); err != nil {
		return err
	}
	d.say("The gateway listens on %s, routes %s to it, and holds no key.", addressOf(d.gateway), meshName)
	return nil
}

// startProxy passes the mesh's name through to a backend.
func (d *demo) startProxy(backend string) (*proxy.Server, error) {
	server, err := proxy.New(proxy.Options{})
	if err != nil {
		return nil, err
	}
	d.stops = append(d.stops, func() { server.Close() })
	defer server.Start()
	return server, server.Apply(proxy.Config{
		Listeners: []proxy.Listener{{Address: "127.0.0.1:0"}},
		Routes:    []proxy.Route{{Host: meshName, Backends: []string{backend}}},
	})
}

func addressOf(server *proxy.Server) string { return server.Addrs()[0].String() }

func (d *demo) connect() error {
	for i := range peerCount {
		p, err := d.dialPeer(fmt.Sprintf("exec-%d", i+1), meshName, addressOf(d.gateway))
		if err != nil {
			return err
		}
		d.peers = append(d.peers, p)
		d.say("%s dialled wss://%s, verified the certificate, and reached %q.", p.id, meshName, p.reached)
	}
	return nil
}

func (d *demo) transfer() error {
	sums := make([][]byte, len(d.peers))
	var transfers errgroup.Group
	for i, p := range d.peers {
		transfers.Go(func() (err error) {
			sums[i], err = p.echo(payloadSize, func() {})
			return err
		})
	}
	if err := transfers.Wait(); err != nil {
		return err
	}
	for i, p := range d.peers {
		d.say("%s got every byte back: the SHA-256 checksums match (%x...).", p.id, sums[i][:6])
	}
	return nil
}

func (d *demo) showStatus() error {
	table := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "   PEER\tSNI\tTHE HOP SEES\tTO HOP\tTO PEER")
	for _, c := range d.gateway.Connections() {
		fmt.Fprintf(table, "   %s\t%s\t%s\t%.2f MiB\t%.2f MiB\n", c.Peer, c.SNI, c.BackendLocal,
			float64(c.BytesToBackend)/mebibyte, float64(c.BytesToPeer)/mebibyte)
	}
	return table.Flush()
}

func (d *demo) showRefusal() error {
	_, dialErr := d.dialPeer("exec-lost", wrongName, addressOf(d.gateway))
	if dialErr == nil {
		return errors.New("the gateway let in a peer that has no route")
	}
	d.say("A peer dialled wss://%s and was refused, with a reason on both sides.", wrongName)
	d.say("The peer is told:     %v", dialErr)
	// The peer can hear of its refusal a moment before the gateway notes it.
	for d.running.Err() == nil {
		if refusals := d.gateway.Stats().Refusals; len(refusals) > 0 {
			d.say("The gateway records:  reason=%s sni=%s peer=%s", refusals[0].CloseError.Reason, refusals[0].SNI, refusals[0].Peer)
			return nil
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("the gateway recorded no refusal")
}
