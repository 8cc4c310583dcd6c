package resource

import (
	"context"
	"crypto"
	"crypto/tls"
	"io"
	"net/netip"
	"time"
)

// keyExchangeCost stands for a QUIC handshake's key exchange and its check of
// the peer's chain, around which crypto/tls offers no hooks.
const keyExchangeCost = time.Millisecond

// AcceptQUIC is [Queue.Accept] for a handshake whose reads cannot be wrapped.
// Call it from GetConfigForClient, and show the certificate that it returns,
// whose key takes a turn to sign. The caller bounds the handshakes under way.
func (q *Queue) AcceptQUIC(ctx context.Context, from netip.Addr, pair *tls.Certificate) (tls.Certificate, error) {
	h := q.newHandshake(ctx, from)
	h.unmeasured = keyExchangeCost
	defer h.End()
	queued := *pair
	if key, ok := pair.PrivateKey.(crypto.Signer); ok {
		queued.PrivateKey = queuedKey{key, q, ctx}
	}
	return queued, q.acquire(h)
}

type queuedKey struct {
	crypto.Signer
	queue *Queue
	ctx   context.Context
}

func (k queuedKey) Sign(random io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	h, err := k.queue.Dial(k.ctx)
	if err != nil {
		return nil, err
	}
	defer h.End()
	return k.Signer.Sign(random, digest, options)
}
