package resource

import (
	"context"
	"crypto"
	"crypto/tls"
	"io"
	"net/netip"
	"time"
)

const (
	// These bound the tunnels' handshakes, whether they have started or not,
	// since a QUIC one holds a whole connection from its first packet.
	maxTunnels, maxTunnelsPerSource = 1024, 256
	// keyExchangeCost stands for a QUIC handshake's key exchange and its check of
	// the peer's chain, around which crypto/tls offers no hooks.
	keyExchangeCost = time.Millisecond
)

// AdmitTunnel gives a site's handshake a place without waiting, or returns [ErrFull].
// Go on with [Handshake.Wait] or [Handshake.WaitQUIC], and then [Handshake.End].
// An address that could be forged must be left out, or a forger could fill a site's share.
//
// A source's newest tunnel starts first. A site gives a dial up after a few
// seconds and makes another, so under load the oldest is the one least worth signing.
func (q *Queue) AdmitTunnel(ctx context.Context, from netip.Addr) (*Handshake, error) {
	h := q.newHandshake(ctx, from)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tunnels >= maxTunnels || q.tunnelsBySource[h.from] >= maxTunnelsPerSource {
		return nil, ErrFull
	}
	q.tunnels++
	q.tunnelsBySource[h.from]++
	h.isTunnel = true
	return h, nil
}

// Tunnels counts the handshakes that [Queue.AdmitTunnel] has let in, and that have not ended.
func (q *Queue) Tunnels() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tunnels
}

// forgetTunnel needs mu.
func (q *Queue) forgetTunnel(h *Handshake) {
	h.isTunnel = false
	q.tunnels--
	q.tunnelsBySource[h.from]--
	if q.tunnelsBySource[h.from] == 0 {
		delete(q.tunnelsBySource, h.from)
	}
}

// Wait returns once the handshake may compute.
func (h *Handshake) Wait() error { return h.queue.acquire(h) }

// WaitQUIC is [Handshake.Wait] for a handshake whose reads cannot be wrapped. Call it from
// GetConfigForClient, and show the certificate that it returns, whose key waits again to sign.
func (h *Handshake) WaitQUIC(pair *tls.Certificate) (tls.Certificate, error) {
	queued := *pair
	if key, ok := pair.PrivateKey.(crypto.Signer); ok {
		queued.PrivateKey = queuedKey{key, h}
	}
	if err := h.Wait(); err != nil {
		return queued, err
	}
	h.queue.release(h, keyExchangeCost)
	return queued, nil
}

type queuedKey struct {
	crypto.Signer
	handshake *Handshake
}

func (k queuedKey) Sign(random io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	if err := k.handshake.Wait(); err != nil {
		return nil, err
	}
	defer k.handshake.queue.release(k.handshake, 0)
	return k.Signer.Sign(random, digest, options)
}
