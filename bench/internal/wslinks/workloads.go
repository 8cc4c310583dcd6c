package wslinks

import (
	"errors"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/net/websocket"
	"golang.org/x/sync/errgroup"
)

// MessageSize is that of a full packet of a Receptor job.
const MessageSize = 1300

// Stream sends data messages from the peer to the hop, at a rate or else as
// fast as they go. It returns their number once they have all arrived.
func (l *Link) Stream(length time.Duration, perSecond int) (messages int, err error) {
	l.allow(length)
	arrived := make(chan error, 1)
	go func() {
		var err error
		for message := make([]byte, MessageSize); err == nil && !isLast(message); {
			_, err = io.ReadFull(l.Hop, message)
			messages++
		}
		arrived <- err
	}()
	sent, err := send(l.Peer, length, perSecond)
	if err = errors.Join(err, <-arrived); err == nil && messages != sent {
		err = errors.New("messages were lost")
	}
	return messages, err
}

func isLast(message []byte) bool { return message[MessageSize-1] != 0 }

func send(to *websocket.Conn, length time.Duration, perSecond int) (sent int, err error) {
	message := make([]byte, MessageSize)
	for began := time.Now(); err == nil && !isLast(message); sent++ {
		// This spins, as no timer is fine enough to pace by.
		for perSecond > 0 && float64(sent) > time.Since(began).Seconds()*float64(perSecond) {
			runtime.Gosched()
		}
		if time.Since(began) >= length {
			message[MessageSize-1] = 1
		}
		_, err = to.Write(message)
	}
	return sent, err
}

// PingPong keeps one message going back and forth on each link, and returns how
// many passed through the proxy.
func (links Links) PingPong(length time.Duration) (messages int, err error) {
	var passed atomic.Int64
	var group errgroup.Group
	end := time.Now().Add(length)
	for _, link := range links {
		link.allow(length)
		group.Go(func() error {
			message := make([]byte, MessageSize)
			for more := true; more; more = time.Now().Before(end) {
				if err := errors.Join(pass(message, link.Peer, link.Hop), pass(message, link.Hop, link.Peer)); err != nil {
					return err
				}
				passed.Add(2)
			}
			return nil
		})
	}
	err = group.Wait()
	return int(passed.Load()), err
}
