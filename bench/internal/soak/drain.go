package soak

import "context"

// drainRoute removes a route from under idle peers and a stream. The idle ones
// must be closed, and the stream must run on until it ends by itself.
func (s *soak) drainRoute(ctx context.Context) error {
	if err := s.gateway.addRoute(ctx, drainingHost); err != nil {
		return err
	}
	stream, err := s.connect(ctx, drainingHost, streaming, 1)
	if err != nil {
		return err
	}
	peers, err := s.connect(ctx, drainingHost, idle, s.extras())
	if err != nil {
		return err
	}
	s.settle(peers, peers.Counts()) // From here on, their losses are the drain's doing.
	defer peers.Abort()
	if err := s.gateway.reload(ctx); err != nil {
		return err
	}
	err = await(ctx, "the drain to close the idle peers", func() bool { return peers.Counts().Connected == 0 })
	s.finish(stream)
	s.report.Drains++
	return err
}
