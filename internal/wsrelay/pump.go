package wsrelay

import (
	"errors"

	"github.com/gobwas/ws"
)

// pump moves the messages of one direction. It reads nothing more until it has
// written what it has, so a slow reader slows the sender.
type pump struct {
	from, to *side
	// screen decides whether a message goes on. It may pause the pump,
	// and have gather run meanwhile.
	screen func(payload []byte) (forward bool, err error)
	// broken hears of the write that found the destination gone.
	broken func(*pump, error)

	input  []byte
	output buffer
}

// run returns why the stream ended, having written every message before that.
func (p *pump) run() error {
	defer p.flush()
	for {
		if !p.from.ready() || len(p.output.bytes) >= batchSize {
			p.flush()
			p.from.framing.release()
		}
		var err error
		if p.input, err = p.from.next(); err != nil {
			return err
		}
		for len(p.input) > 0 {
			if err := p.step(); err != nil {
				return err
			}
		}
		p.input = nil
	}
}

func (p *pump) step() (err error) {
	var m message
	if m, p.input, err = p.from.framing.decode(p.input); err != nil || m.op == noOp {
		return err
	}
	if m.op == ws.OpPing {
		// If this fails, so does the next read.
		_ = p.from.send(p.from.framing.encode(nil, message{ws.OpPong, m.payload}))
		return nil
	}
	// Encoding comes first, because a pause may reuse the payload's memory.
	before := len(p.output.bytes)
	p.output.bytes = p.to.framing.encode(p.output.borrow(), m)
	forward, err := p.screen(m.payload)
	if !forward || err != nil {
		p.output.bytes = p.output.bytes[:before]
	}
	return err
}

// gather answers pings and holds messages back, until it has a batch of them.
func (p *pump) gather() (err error) {
	for err == nil && len(p.output.bytes) < batchSize {
		if len(p.input) == 0 {
			p.input, err = p.from.next()
		} else {
			err = p.step()
		}
	}
	return err
}

func (p *pump) flush() {
	defer p.output.release()
	if len(p.output.bytes) == 0 {
		return
	}
	if err := p.to.send(p.output.bytes); err != nil && !errors.Is(err, errFinished) {
		p.broken(p, err)
	}
}
