package carrier

import (
	"context"
	"crypto/x509"
	"sync"

	"github.com/meshgate/meshgate/internal/tunnel"
)

// Inbound is one tunnel, at the gateway.
type Inbound struct {
	*Tunnel
	// Chain is the site's certificate, verified in the handshake, and its issuers.
	Chain []*x509.Certificate
}

// Run serves the tunnel until it ends. It calls check, which may retire the
// tunnel, before it answers a heartbeat or takes a stream. OnStream gets each
// stream, or why one was refused.
func (t *Inbound) Run(quota *Quota, check func(isPing bool), onStream func(*Stream, error)) {
	t.quota = quota
	var accepting sync.WaitGroup
	defer accepting.Wait()
	accepting.Go(func() {
		for {
			raw, err := t.conn.AcceptStream(context.Background())
			if err != nil {
				return
			}
			check(false)
			s, err := t.adopt(raw)
			if err != nil {
				_ = raw.TryWriteAll(tunnel.AlertRecord(tunnel.AlertInternalError)) // Without it, the peer still sees the close.
				_ = raw.Close()
				raw.CancelRead(streamClosed)
			}
			onStream(s, err)
		}
	})
	t.run(func(m message) {
		check(true)
		t.send(message{kind: kindPong, value: m.value})
	})
}
